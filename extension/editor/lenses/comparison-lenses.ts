/** A lens on each `allclose` or `assert_close`, for a script that compares two models. */
import * as vscode from 'vscode';
import { comparisonsIn } from '../../python/comparisons';

export function showComparisonLenses(): vscode.Disposable {
  return vscode.languages.registerCodeLensProvider(
    { language: 'python', scheme: 'file' },
    {
      provideCodeLenses: (document) =>
        comparisonsIn(document.getText()).map(({ offset }) => {
          const { line } = document.positionAt(offset);
          return new vscode.CodeLens(new vscode.Range(line, 0, line, 0), {
            title: "Why don't they match?",
            tooltip: 'Run the script, and name the first difference between the two models',
            command: 'attnscope.compareModels',
            arguments: [document.uri, line + 1],
          });
        }),
    },
  );
}
