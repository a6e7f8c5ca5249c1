/** Shows a running watch: the panel with its chart, and a message for each new finding. */
import * as vscode from 'vscode';
import { alertFilter } from '../../text/alerts';
import type { Services } from '../feature';
import { plainText } from '../plain-text';
import type { Result } from '../results/result';

export function showLive({ checks, resultPanel: panel }: Services): vscode.Disposable {
  let run = { capture: '', isAlert: alertFilter() };
  return checks.onLive(({ result, live }) => {
    if (live.type === 'history') {
      panel.update(result, live);
      return;
    }
    const { capture, findings } = result.report;
    const isNewRun = capture !== run.capture;
    if (isNewRun) run = { capture: capture ?? '', isAlert: alertFilter() };
    // A panel that the user has closed, or turned to another run, stays so.
    if (isNewRun || panel.result?.report.capture === capture) void panel.show(result);
    for (const { title } of findings.filter(run.isAlert)) void warn(title, result);
  });
}

async function warn(title: string, { subject }: Result): Promise<void> {
  if (await vscode.window.showWarningMessage(plainText(title), 'Show'))
    await vscode.commands.executeCommand('attnscope.showResults', subject);
}
