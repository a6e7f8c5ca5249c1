/** `attnscope.saveReproducer`: a finding's call, as a script for a bug report. */
import * as vscode from 'vscode';
import { formatNumber } from '../../model/format';
import { usage } from '../../protocol/report';
import { type Feature, registerCommands } from '../feature';

export const reproduceCommand: Feature = ({ results, engines }) =>
  registerCommands({
    async saveReproducer(subject?: vscode.Uri, index?: number, to?: vscode.Uri) {
      const { report, source } = (subject ? results.of(subject) : results.all.at(0)) ?? {};
      if (!report || !source || !('capture' in source))
        throw usage(
          'There is no run to reproduce a call of.',
          'Check a script, or open a capture.',
        );
      // Read again while it grows, a capture would number its calls otherwise.
      if (report.coverage.stoppedAt === 'running')
        throw usage('The script is still being watched.', 'Stop watching first.');
      const findings = report.findings.filter((_, at) => index === undefined || at === index);
      if (findings.length === 0)
        throw usage('There is no finding to reproduce.', 'A reproducer shows a fault alone.');

      const request = { capture: source.capture, findings };
      // A refusal comes before the question of where to put it.
      const { code } = await engines.warm().request('reproduce', request);
      const target = to ?? (await askWhere(`reproduce-${code ?? 'call'}`));
      if (!target) return undefined;
      const written = await engines.warm().request('reproduce', { ...request, out: target.fsPath });
      await vscode.window.showTextDocument(vscode.Uri.file(written.script), {
        viewColumn: vscode.ViewColumn.One,
      });
      void vscode.window.showInformationMessage(
        `Run the script to see the fault, and share its whole folder. That holds ${formatNumber(written.bytes / 1e6)} MB of your model's activations.`,
      );
      return written;
    },
  });

function askWhere(name: string): Thenable<vscode.Uri | undefined> {
  const folder = vscode.workspace.workspaceFolders?.at(0)?.uri;
  return vscode.window.showSaveDialog({
    title: 'A new folder for the reproducer',
    defaultUri: folder && vscode.Uri.joinPath(folder, name),
    saveLabel: 'Save Reproducer',
  });
}
