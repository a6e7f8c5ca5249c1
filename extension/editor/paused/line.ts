/** The line at which a frame is paused, in a file or in a notebook's cell. */
import * as vscode from 'vscode';
import type { Place } from '../../protocol/report';
import { cellOf, nameOfCell } from '../notebooks/documents';
import type { PausedFrame } from './frame';

export interface PausedLine {
  place: Place & { text: string };
  /** Of its whole file or cell. */
  source: string;
}

export async function pausedLine({ place }: PausedFrame): Promise<PausedLine | undefined> {
  if (!place) return undefined;
  const { uri, line } = place;
  const document = await vscode.workspace.openTextDocument(uri).then(undefined, () => undefined);
  // After an edit, the line may no longer be the one that runs.
  if (!document || line < 1 || line > document.lineCount) return undefined;
  const cell = cellOf(uri);
  if (document.isDirty && !cell) return undefined;
  const file = cell ? nameOfCell(cell) : uri.fsPath;
  return {
    place: { file, line, text: document.lineAt(line - 1).text.trim() },
    source: document.getText(),
  };
}
