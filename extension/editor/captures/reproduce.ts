/** `attnscope.saveReproducer`: a finding's call, as a script for a bug report. */
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import type { Reproducer } from '../../protocol/reproducer';
import { describeTensors } from '../../text/summary';
import { chooseDestination } from '../dialogs';
import { type Feature, registerCommands } from '../feature';
import { locationOf } from '../results/result';
import { reveal } from '../reveal';

export const reproduceCommand: Feature = ({ results, engines }) =>
  registerCommands({
    async saveReproducer(uri?: vscode.Uri, index?: number, to?: vscode.Uri) {
      const { report, source } = results.required(uri);
      if (!source || !('capture' in source))
        throw usage('This result has no capture.', 'Check or watch a script first.');
      // Rereading a growing capture would renumber its calls.
      if (report.coverage.stoppedAt === 'running')
        throw usage('The script is still being watched.', 'Stop watching first.');
      const findings = report.findings.filter((_, at) => index === undefined || at === index);
      if (findings.length === 0)
        throw usage('There is no finding to reproduce.', 'A reproducer needs a finding.');

      const request = { capture: source.capture, findings };
      // Fail before asking where to save it.
      const { code = 'call' } = await engines.warm().request('reproducible', request);
      const dialog = { title: 'A new folder for the reproducer', saveLabel: 'Save Reproducer' };
      const target = to ?? (await chooseDestination(`reproduce-${code}`, dialog));
      if (!target) return undefined;
      const written = await engines.warm().request('reproduce', { ...request, out: target.fsPath });
      await reveal(locationOf({ file: written.script, line: 1 }));
      void offerFolder(written);
      return written;
    },
  });

async function offerFolder(written: Reproducer): Promise<void> {
  const first = written.needsKernel
    ? 'A capture holds no code, so call your kernel in attention() and run the script'
    : 'Run the script';
  const text = `${first} to see whether the fault shows, then share its whole folder. That holds ${describeTensors(written)}.`;
  if (await vscode.window.showInformationMessage(text, 'Show the Folder'))
    await vscode.commands.executeCommand('revealInExplorer', vscode.Uri.file(written.script));
}
