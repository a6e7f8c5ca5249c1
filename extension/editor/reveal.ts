import * as vscode from 'vscode';
import { revealCell } from './notebooks/reveal-cell';
import { plainText } from './plain-text';
import { isSame } from './results/results';

/** Shows a line of source beside the panel. A capture or a log may name another machine's file. */
export async function reveal(
  { uri, range }: vscode.Location,
  preserveFocus = false,
): Promise<void> {
  try {
    const viewColumn = columnFor(uri);
    if (await revealCell(new vscode.Location(uri, range), preserveFocus, viewColumn)) return;
    await vscode.window.showTextDocument(uri, { selection: range, viewColumn, preserveFocus });
  } catch {
    void vscode.window.showWarningMessage(
      plainText(`${uri.fsPath} cannot be opened here. Open the folder that has this source first.`),
    );
  }
}

/** Where the file shows already, or else where it hides no panel. */
export function columnFor(uri: vscode.Uri): vscode.ViewColumn {
  const groups = vscode.window.tabGroups.all;
  const group =
    groups.find(
      ({ activeTab }) =>
        activeTab?.input instanceof vscode.TabInputText && isSame(activeTab.input.uri, uri),
    ) ?? groups.find(({ activeTab }) => !(activeTab?.input instanceof vscode.TabInputWebview));
  return group?.viewColumn ?? vscode.ViewColumn.Beside;
}
