import * as vscode from 'vscode';
import { cellIn } from '../../model/cells';
import { cellOf } from './documents';

/**
 * Shows a line of a cell, and returns whether the location was in one. While its notebook is
 * closed, a cell's location is the notebook's file with the fragment "cell 3".
 */
export async function revealCell(
  { uri, range }: vscode.Location,
  preserveFocus: boolean,
  otherwise: vscode.ViewColumn,
): Promise<boolean> {
  const named = cellIn(`${uri.fsPath}:${uri.fragment}`);
  const cell = named
    ? (await vscode.workspace.openNotebookDocument(uri.with({ fragment: '' }))).cellAt(named.index)
    : cellOf(uri);
  if (!cell) return false;
  const shown = vscode.window.visibleNotebookEditors.find(
    ({ notebook }) => notebook === cell.notebook,
  );
  // Opened by a cell, its tab would be named after that cell.
  const { viewColumn } =
    shown ??
    (await vscode.window.showNotebookDocument(cell.notebook, {
      viewColumn: otherwise,
      preserveFocus,
    }));
  const options = { viewColumn, preserveFocus, selection: range };
  await vscode.commands.executeCommand('vscode.open', cell.document.uri, options);
  return true;
}
