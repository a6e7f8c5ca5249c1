/** Dialogs that ask for a file or a folder. Each gives undefined if the user cancels. */
import * as vscode from 'vscode';

export async function chooseFile(
  options: vscode.OpenDialogOptions,
): Promise<vscode.Uri | undefined> {
  return (await vscode.window.showOpenDialog(options))?.at(0);
}

export function chooseFolder(openLabel: string): Promise<vscode.Uri | undefined> {
  return chooseFile({ canSelectFolders: true, canSelectFiles: false, openLabel });
}

/** Suggests `name` in the first workspace folder. */
export function chooseDestination(
  name: string,
  options: vscode.SaveDialogOptions,
): Thenable<vscode.Uri | undefined> {
  const folder = vscode.workspace.workspaceFolders?.at(0)?.uri;
  const defaultUri = folder && vscode.Uri.joinPath(folder, name);
  return vscode.window.showSaveDialog({ ...options, defaultUri });
}
