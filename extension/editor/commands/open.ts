/** The commands that diagnose what is on the disk already. */
import * as vscode from 'vscode';
import { requireTrust } from '../engines';
import { type Feature, registerCommands } from '../feature';
import { askReplayOptions, chooseTensorFile, type ReplayOptions } from '../replay-options';
import type { Result } from '../results';
import { present } from './present';

export const openCommands: Feature = ({ checks, resultPanel }) =>
  registerCommands({
    async openCapture(uri?: vscode.Uri) {
      const options = { canSelectFolders: true, canSelectFiles: false, openLabel: 'Open Capture' };
      const folder = uri ?? (await vscode.window.showOpenDialog(options))?.[0];
      const result = folder && (await checks.openCapture(folder));
      return present(resultPanel, result, result && hasPictures(result));
    },
    async replay(uri?: vscode.Uri, given?: ReplayOptions) {
      requireTrust();
      const file = uri ?? (await chooseTensorFile());
      const options = file && (given ?? (await askReplayOptions()));
      const result = file && options && (await checks.replay(file, options));
      return present(resultPanel, result, result?.source !== undefined);
    },
  });

function hasPictures({ overview: { calls, layouts, tilings, ownKernels } }: Result): boolean {
  return [calls, layouts, tilings, ownKernels].some(({ length }) => length > 0);
}
