/** The commands that compare two runs, two scripts, or two models in one script. */
import { basename } from 'node:path';
import * as vscode from 'vscode';
import type { ComparisonRequest, RunComparison } from '../../protocol/comparison';
import { comparisonsIn } from '../../python/comparisons';
import { formatComparison } from '../../text/comparison';
import { requireTrust } from '../engines';
import { type Feature, type Services, showingProblems } from '../feature';
import { pythonFile } from '../run/commands';
import { workspaceRoots } from './reading';
import { chooseReference, chooseRuns } from './run-choice';

type Request = Omit<ComparisonRequest, 'roots'>;
/** A menu passes the clicked file, and then all that are selected. */
type Second = vscode.Uri | vscode.Uri[];

const PYTEST_FILE = /^test_.*\.py$|_test\.py$/;

export const compareCommands: Feature = (services) => {
  const { engines, output } = services;
  const panel = services.createPanel('comparison');
  const compare = (
    choose: () => Promise<Request | undefined>,
  ): Promise<RunComparison | undefined> =>
    showingProblems(async () => {
      requireTrust();
      const request = await choose();
      if (!request) return undefined;
      const compared = await engines.withProgress('Comparing', (engine) =>
        engine.request('compare', { ...request, roots: workspaceRoots() }),
      );
      const { comparison } = compared;
      output.append(`\n${formatComparison(comparison)}`);
      const swapped = { ...request, runs: request.runs.toReversed(), swap: !request.swap };
      panel.show({
        title: request.runs.length > 1 ? 'Two runs' : 'Two models',
        content: { type: 'comparison', ...compared },
        captures: comparison.runs.map(({ capture }) => capture),
        actions: { swap: () => compare(() => Promise.resolve(swapped)) },
      });
      return comparison;
    });
  const urisIn = (a?: vscode.Uri, b?: Second): vscode.Uri[] =>
    (Array.isArray(b) ? b : [a, b]).filter((each) => each instanceof vscode.Uri);
  // Not through `registerCommands`, which drops the selection that a menu passes second.
  return vscode.Disposable.from(
    vscode.commands.registerCommand('attnscope.compareRuns', (a?: vscode.Uri, b?: Second) =>
      compare(async () => {
        const runs = await chooseRuns(services, urisIn(a, b));
        return runs && { runs };
      }),
    ),
    vscode.commands.registerCommand('attnscope.compareScripts', (a?: vscode.Uri, b?: Second) =>
      compare(() => twoScripts(services, urisIn(a, b))),
    ),
    vscode.commands.registerCommand('attnscope.compareModels', (uri?: vscode.Uri, line?: unknown) =>
      compare(() => oneScript(services, pythonFile(uri), typeof line === 'number' ? line : 0)),
    ),
  );
};

/** If only one script is given, it is B. */
async function twoScripts(services: Services, uris: vscode.Uri[]): Promise<Request | undefined> {
  const b = pythonFile(uris.at(-1));
  const a = await chooseReference(services, b, uris.slice(0, -1));
  const first = typeof a === 'object' ? await services.checks.toCompare(a) : a;
  const second = first && (await services.checks.toCompare(b));
  return first && second ? { runs: [first, second] } : undefined;
}

async function oneScript(
  { checks }: Services,
  uri: vscode.Uri,
  line: number,
): Promise<Request | undefined> {
  const script = await checks.toCompare(uri);
  if (!script) return undefined;
  const document = await vscode.workspace.openTextDocument(uri);
  const test = comparisonsIn(document.getText()).find(
    ({ offset }) => document.positionAt(offset).line + 1 === line,
  )?.test;
  if (test && PYTEST_FILE.test(basename(uri.fsPath)) && 'python' in script.target)
    script.target = {
      command: [script.target.python, '-m', 'pytest', '-x', uri.fsPath, '-k', test],
    };
  return { runs: [script], line: { file: uri.fsPath, line } };
}
