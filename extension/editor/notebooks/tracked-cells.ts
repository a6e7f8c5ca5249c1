/** The cells that a run named, followed as they are edited and moved, and after a reopening. */
import * as vscode from 'vscode';
import { lineMap, type MovedLine } from '../../fixes/line-map';
import { cellIn } from '../../model/cells';
import { normalised } from '../results/disk-file';
import { isPython, nameOfCell, notebookAt } from './documents';

interface Tracked {
  /** As the run saw it. Unknown for an opened capture, until its notebook is open. */
  then?: string;
  cell?: vscode.NotebookCell;
  /** An edit of it makes the result stale. */
  matters: boolean;
}

const textOf = ({ document }: vscode.NotebookCell): string => normalised(document.getText());

export class TrackedCells {
  private readonly cells = new Map<string, Tracked>();

  get isEdited(): boolean {
    return [...this.cells].some(([name, tracked]) => {
      if (!tracked.matters || !notebookOf(name)) return false;
      const cell = this.cellOf(name);
      return !cell || textOf(cell) !== tracked.then;
    });
  }

  /** Call it as the cell's check begins. */
  begin({ notebook, index }: vscode.NotebookCell): void {
    for (const cell of notebook.getCells().filter(isPython))
      this.cells.set(nameOfCell(cell), { then: textOf(cell), cell, matters: cell.index <= index });
  }

  /** A report names it. */
  name(name: string, then?: string): void {
    this.cells.set(name, { then, ...this.cells.get(name), matters: true });
  }

  saved(): [string, string][] {
    return [...this.cells].flatMap(([name, { then, matters }]): [string, string][] =>
      matters && then !== undefined ? [[name, then]] : [],
    );
  }

  /** Undefined while its notebook is closed, and once it has been deleted. */
  cellOf(name: string): vscode.NotebookCell | undefined {
    const [tracked, notebook] = [this.cells.get(name), notebookOf(name)];
    if (!notebook || !tracked) return undefined;
    if (tracked.cell?.notebook !== notebook || tracked.cell.index < 0) {
      tracked.cell = findAgain(notebook, cellIn(name)?.index ?? 0, tracked.then);
      tracked.then ??= tracked.cell && textOf(tracked.cell);
    }
    return tracked.cell;
  }

  moved(name: string, line: number): MovedLine {
    const cell = this.cellOf(name);
    if (!cell) return { line, isEdited: notebookOf(name) !== undefined };
    const [then, now] = [this.cells.get(name)?.then, textOf(cell)];
    return then === undefined || then === now
      ? { line, isEdited: false }
      : lineMap(then, now)(line);
  }
}

function notebookOf(name: string): vscode.NotebookDocument | undefined {
  const place = cellIn(name);
  return place && notebookAt(place.notebook);
}

/** The cell that has most of the old one's lines, if it has over half. The nearest wins a tie. */
function findAgain(
  notebook: vscode.NotebookDocument,
  index: number,
  then: string | undefined,
): vscode.NotebookCell | undefined {
  const cells = notebook.getCells().filter(isPython);
  if (then === undefined) return cells.find((cell) => cell.index === index);
  const lines = then.split('\n').filter((line) => line.trim());
  return cells
    .map((cell) => {
      const now = new Set(textOf(cell).split('\n'));
      return { cell, kept: lines.filter((line) => now.has(line)).length };
    })
    .filter(({ kept }) => 2 * kept > lines.length)
    .sort(
      (a, b) => b.kept - a.kept || Math.abs(a.cell.index - index) - Math.abs(b.cell.index - index),
    )
    .at(0)?.cell;
}
