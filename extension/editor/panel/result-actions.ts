/** The buttons of a result's panel. */
import { existsSync } from 'node:fs';
import * as vscode from 'vscode';
import type { PageButton } from '../../protocol/webview-messages';
import { applicableFixes } from '../fixes/prepare';
import type { Result } from '../results/result';
import type { Results } from '../results/results';

interface Action {
  button: PageButton;
  run: () => unknown;
}

function action(button: PageButton, command: string, ...args: unknown[]): Action {
  return { button, run: () => vscode.commands.executeCommand(`attnscope.${command}`, ...args) };
}

export async function actionsOn(result: Result, results: Results): Promise<Action[]> {
  const { uri, origin, source, report } = result;
  if (report.coverage.stoppedAt === 'running')
    return [
      action(
        results.running?.isStopping
          ? {
              name: 'stop',
              text: 'Kill the script',
              title: 'End it now, even in a save, and report',
            }
          : {
              name: 'stop',
              text: 'Stop watching',
              title: 'Interrupt the script as Ctrl+C does, and report',
            },
        'cancel',
      ),
    ];
  if (origin.kind === 'kernel') return actionsOnSweep(result, results);
  // This waits for a pause in typing, so what follows is read after it.
  const titles = await applicableFixes(result);
  const isIdle = !results.running && !results.trying;
  const fixes = Object.entries(titles).flatMap(([at, title]) => {
    const finding = Number(at);
    const offer = (command: string, text: string): Action =>
      action({ name: `${command} ${at}`, text, title, finding }, command, uri, finding);
    const hasPassed = report.findings[finding].fix.trial?.outcome === 'passed';
    const canTry = isIdle && result.canRunAgain && !hasPassed;
    return [...(canTry ? [offer('tryFix', 'Try this fix')] : []), offer('applyFix', 'Apply fix')];
  });
  const before = results.before(result);
  const hasCapture = source !== undefined && 'capture' in source && existsSync(source.capture);
  const offers = [
    (origin.kind === 'script' || (result.scriptHere ?? result.checkedCell) !== undefined) &&
      isIdle &&
      action(
        { name: 'again', text: 'Check again', title: `Run ${result.name} again` },
        'checkAgain',
        uri,
      ),
    hasCapture &&
      action(
        {
          name: 'compare',
          text: before ? 'Compare with the run before' : 'Compare…',
          title: 'Find the first call where two runs differ',
        },
        'compareRuns',
        ...(before ? [before.uri, uri] : [uri]),
      ),
    source &&
      (hasCapture || !('capture' in source)) &&
      action(
        { name: 'export', text: 'Export report…', title: 'One HTML file, with these views' },
        'exportReport',
        uri,
      ),
    hasCapture &&
      report.findings.length > 0 &&
      action(
        {
          name: 'reproduce',
          text: 'Save reproducer…',
          title: 'Only the failing call, for a bug report',
        },
        'saveReproducer',
        uri,
      ),
  ];
  return [...fixes, ...offers.filter((offer) => typeof offer === 'object')];
}

function actionsOnSweep({ uri, report }: Result, { running, trying }: Results): Action[] {
  const save = {
    name: 'save',
    text: 'Save as test…',
    title: 'A pytest file that fails until this is fixed',
  };
  const again = { name: 'again', text: 'Test again', title: 'With the inputs that failed first' };
  return [
    ...(report.findings.length > 0 ? [action(save, 'saveKernelTest', uri)] : []),
    ...((running ?? trying) ? [] : [action(again, 'checkAgain', uri)]),
  ];
}
