import * as vscode from 'vscode';
import { plainText } from './plain-text';

/** Shows a line of source beside the panel. A capture or a log may name another machine's file. */
export async function reveal(
  { uri, range }: vscode.Location,
  preserveFocus = false,
): Promise<void> {
  try {
    const viewColumn = vscode.ViewColumn.One;
    await vscode.window.showTextDocument(uri, { selection: range, viewColumn, preserveFocus });
  } catch {
    void vscode.window.showWarningMessage(
      plainText(`${uri.fsPath} cannot be opened here. Open the folder that has this source first.`),
    );
  }
}
