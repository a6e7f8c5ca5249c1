/** The lenses on a notebook's cells. */
import * as vscode from 'vscode';
import { whatCellsRun } from '../../python/notebook';
import type { Target } from '../../python/targets';
import { commandFor, overallVerdict, verdictsIn, withIconSpace } from '../lenses/verdict-lenses';
import type { Results } from '../results/results';
import { cellOf, sourcesOf } from './documents';

const REAL_RUN = 'Its variables, weights and files change as in any run of it';

export class CellLenses implements vscode.CodeLensProvider {
  readonly onDidChangeCodeLenses: vscode.Event<void>;
  private parsed: { key: string; kinds: (Target['kind'] | undefined)[] } | undefined;

  constructor(private readonly results: Results) {
    this.onDidChangeCodeLenses = results.onDidChange;
  }

  provideCodeLenses(document: vscode.TextDocument): vscode.CodeLens[] {
    const cell = cellOf(document.uri);
    if (!cell) return [];
    const verdicts = [...verdictsIn(document.uri, this.results.all)];
    return [...this.onTop(cell).map((command) => [0, command] as const), ...verdicts]
      .filter(([line]) => line < document.lineCount)
      .map(
        ([line, command]) =>
          new vscode.CodeLens(new vscode.Range(line, 0, line, 0), withIconSpace(command)),
      );
  }

  private onTop(cell: vscode.NotebookCell): vscode.Command[] {
    const { running } = this.results;
    if (
      running?.origin.kind === 'cell' &&
      running.baseline.cells.cellOf(running.origin.cell) === cell
    )
      return [{ title: '$(loading~spin) Checking… Interrupt', command: 'attnscope.cancel' }];
    const result = this.results.all.find(({ checkedCell }) => checkedCell === cell);
    const kind = this.kindOf(cell);
    const offer = (title: string, command: string, tooltip: string): vscode.Command => ({
      title,
      tooltip: `${tooltip}. ${REAL_RUN}`,
      command: `attnscope.${command}`,
      arguments: [cell.document.uri],
    });
    return [
      (kind ?? result) &&
        offer('Check this cell', 'checkCell', 'Run it in the kernel, and check its attention'),
      kind === 'training' &&
        offer('Watch this cell', 'watchCell', 'Run all of it cheaply, until it fails'),
      result && commandFor(overallVerdict(result), result),
    ].filter((command) => typeof command === 'object');
  }

  private kindOf({ notebook, index }: vscode.NotebookCell): Target['kind'] | undefined {
    const sources = sourcesOf(notebook);
    const key = JSON.stringify(sources);
    if (this.parsed?.key !== key) this.parsed = { key, kinds: whatCellsRun(sources) };
    return this.parsed.kinds[index];
  }
}
