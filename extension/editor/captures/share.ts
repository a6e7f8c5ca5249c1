/** The commands that save a result for someone else. */
import { basename, parse } from 'node:path';
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import { messageOf } from '../../model/format';
import { chooseDestination } from '../dialogs';
import { readIfNeeded } from './reading';
import { type Feature, registerCommands } from '../feature';
import { gpuChoices } from '../gpus';
import { plainText } from '../plain-text';

export const shareCommands: Feature = (services) => {
  const { results, engines } = services;
  return registerCommands({
    /** Copies the capture out of the store, where it would eventually be pruned. */
    async saveCapture(uri?: vscode.Uri, to?: vscode.Uri) {
      const { capture } = results.required(uri).report;
      if (!capture) throw usage('This result has no capture.', 'Check or watch a script first.');
      const target =
        to ??
        (await chooseDestination(`capture-${basename(capture)}`, { saveLabel: 'Save Capture' }));
      try {
        if (target) await vscode.workspace.fs.copy(vscode.Uri.file(capture), target);
      } catch (error) {
        throw usage(`The capture was not saved: ${messageOf(error)}.`, 'Choose a new name.');
      }
    },
    async exportReport(uri?: vscode.Uri, to?: vscode.Uri) {
      const result = await readIfNeeded(services, results.required(uri));
      if (result.origin.kind === 'kernel')
        throw usage("A kernel's sweep has no HTML report.", 'Share it with Save as Test.');
      const { name, base } = parse(result.name);
      const dialog = { saveLabel: 'Export Report', filters: { HTML: ['html'] } };
      const target = to ?? (await chooseDestination(`${name}-report.html`, dialog));
      if (!target) return;
      const { writeHtmlReport } = await import('../../sharing/html-report');
      const bar = { location: vscode.ProgressLocation.Notification, title: 'Drawing the report' };
      await vscode.window.withProgress(bar, async () =>
        writeHtmlReport(target.fsPath, {
          title: base,
          diagnosis: result,
          ...(await services.resultPanel.sharedViewOf(result)),
          gpus: await gpuChoices(result.subject),
          dist: engines.dist,
          engine: () => engines.warm(result.source),
        }),
      );
      void vscode.window.showInformationMessage(
        plainText(
          `${basename(target.fsPath)} opens in any browser. It holds gradients, attention scores, paths and lines of your source, and the text of any tokens that were recorded.`,
        ),
      );
    },
  });
};
