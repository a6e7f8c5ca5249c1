/** The editor's notebooks and their cells. */
import * as vscode from 'vscode';
import { cellName } from '../../model/cells';

export const CELL_SCHEME = 'vscode-notebook-cell';
/** For a provider that serves both scripts and cells. */
export const PYTHON_DOCUMENTS: vscode.DocumentSelector = ['file', CELL_SCHEME].map((scheme) => ({
  language: 'python',
  scheme,
}));

export function cellOf(uri: vscode.Uri): vscode.NotebookCell | undefined {
  if (uri.scheme !== CELL_SCHEME) return undefined;
  return vscode.workspace.notebookDocuments
    .flatMap((notebook) => notebook.getCells())
    .find(({ document }) => document.uri.toString() === uri.toString());
}

export function notebookAt(path: string): vscode.NotebookDocument | undefined {
  const { fsPath } = vscode.Uri.file(path);
  return vscode.workspace.notebookDocuments.find(
    ({ uri }) => vscode.Uri.file(uri.fsPath).fsPath === fsPath,
  );
}

export function nameOfCell({ notebook, index }: vscode.NotebookCell): string {
  return cellName({ notebook: notebook.uri.fsPath, index });
}

export function isPython({ kind, document }: vscode.NotebookCell): boolean {
  return kind === vscode.NotebookCellKind.Code && document.languageId === 'python';
}

/** One for each cell, and empty for those that are not Python. */
export function sourcesOf(notebook: vscode.NotebookDocument): string[] {
  return notebook.getCells().map((cell) => (isPython(cell) ? cell.document.getText() : ''));
}
