/** The commands that check a notebook's cell. */
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import { isPrompt } from '../../model/cells';
import { listed } from '../../model/format';
import { type Feature, registerCommands } from '../feature';
import { present } from '../results/present';
import type { Result } from '../results/result';
import { checkCell } from './check-cell';
import { CELL_SCHEME, cellOf, isPython } from './documents';
import { CellLenses } from './lenses';

/** A lens gives the cell's document, a cell's menu the cell, and the palette nothing. */
type Given = vscode.Uri | vscode.NotebookCell | undefined;

export const notebooks: Feature = (services) => {
  const { results, resultPanel } = services;
  const run = async (given: Given, watch: boolean): Promise<unknown> => {
    const result = await checkCell(services, chosenCell(given), watch);
    warnOfOldCode(result);
    return present(resultPanel, result, result.overview.calls.length > 0);
  };
  const touch = (): void => {
    results.touch();
  };
  return vscode.Disposable.from(
    registerCommands({
      checkCell: (given: Given) => run(given, false),
      watchCell: (given: Given) => run(given, true),
    }),
    vscode.languages.registerCodeLensProvider(
      { language: 'python', scheme: CELL_SCHEME },
      new CellLenses(results),
    ),
    vscode.workspace.onDidOpenNotebookDocument(touch),
    vscode.workspace.onDidCloseNotebookDocument(touch),
    vscode.workspace.onDidChangeNotebookDocument(({ contentChanges, cellChanges }) => {
      if (contentChanges.length > 0 || cellChanges.some(({ document }) => document)) touch();
    }),
  );
};

function chosenCell(given: Given): vscode.NotebookCell {
  const editor = vscode.window.activeNotebookEditor;
  const selected = editor?.notebook.getCells(editor.selection).at(0);
  const cell =
    given instanceof vscode.Uri ? cellOf(given) : given && 'notebook' in given ? given : selected;
  if (cell && isPython(cell) && cell.document.getText().trim()) return cell;
  throw usage('There is no Python cell to check.', 'Open a notebook, and select a cell with code.');
}

/** A kernel keeps running a class as it was defined, whatever its cell says now. */
function warnOfOldCode({ files }: Result): void {
  const prompts = [...new Set(files.filter(isPrompt))];
  if (prompts.length === 0) return;
  void vscode.window.showWarningMessage(
    `The kernel ran the code of ${listed(prompts)}, which has since been edited or deleted. Run the edited cell and those that build the model, and check again.`,
  );
}
