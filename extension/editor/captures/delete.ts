/** The command that takes a run off the list, and deletes the capture that was stored for it. */
import { existsSync } from 'node:fs';
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import { type Feature, registerCommands } from '../feature';
import { plainText } from '../plain-text';

export const deleteCommand: Feature = ({ engines, results, resultPanel }) =>
  registerCommands({
    async deleteRun(uri?: vscode.Uri) {
      const result = results.required(uri);
      const { name, when, origin, report } = result;
      if (report.coverage.stoppedAt === 'running')
        throw usage(`${name} is still being watched.`, 'Stop it first.');
      // A capture that was opened is the user's own.
      const folder = origin.kind === 'capture' ? null : result.folder;
      if (folder && existsSync(folder)) {
        const question = plainText(`Delete the run of ${name} from ${when}?`);
        const detail = 'Its capture is deleted too, with the files that it set aside.';
        if (!(await vscode.window.showWarningMessage(question, { modal: true, detail }, 'Delete')))
          return;
        const { kept } = await engines.warm().request('delete', { folder });
        if (kept)
          void vscode.window.showInformationMessage(plainText(`${folder} stays, since ${kept}.`));
      }
      if (resultPanel.result === result) resultPanel.close();
      results.remove(result);
    },
  });
