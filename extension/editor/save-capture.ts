import { basename } from 'node:path';
import * as vscode from 'vscode';
import { messageOf } from '../model/format';
import { usage } from '../protocol/report';
import type { Result } from './results';

/** Copies a result's capture out of the store, where it would be pruned in time. */
export async function saveCapture(result: Result | undefined, to?: vscode.Uri): Promise<void> {
  const capture = result?.report.capture;
  if (!capture) throw usage('There is no capture to save yet.', 'Check or watch a script first.');
  const folder = vscode.workspace.workspaceFolders?.at(0)?.uri;
  const target =
    to ??
    (await vscode.window.showSaveDialog({
      defaultUri: folder && vscode.Uri.joinPath(folder, `capture-${basename(capture)}`),
      saveLabel: 'Save Capture',
    }));
  try {
    if (target) await vscode.workspace.fs.copy(vscode.Uri.file(capture), target);
  } catch (error) {
    throw usage(`The capture was not saved: ${messageOf(error)}.`, 'Choose a new name.');
  }
}
