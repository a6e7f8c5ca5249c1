import * as vscode from 'vscode';
import type { Diagnosis } from '../protocol/engine-messages';
import type { Place } from '../protocol/report';

export interface Result extends Diagnosis {
  /** The script that ran, or the capture that was opened. */
  subject: vscode.Uri;
  /** Whether Python source has changed since, so that its lines may have moved. */
  isStale: boolean;
}

/** The latest result of each script, and the check in progress. */
export class Results implements vscode.Disposable {
  private readonly bySubject = new Map<string, Result>();
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changed.event;
  running: vscode.Uri | undefined;
  isWatching = false;

  /** Newest first. */
  get all(): Result[] {
    return [...this.bySubject.values()].reverse();
  }

  of(subject: vscode.Uri): Result | undefined {
    return this.bySubject.get(subject.toString());
  }

  /** The earlier verdict goes at once, so that it never stands in for a check that failed. */
  begin(subject: vscode.Uri, isWatching: boolean): void {
    this.isWatching = isWatching;
    this.bySubject.delete(subject.toString());
    this.setRunning(subject);
  }

  /** What a watch has found so far. */
  update(result: Result): void {
    this.bySubject.set(result.subject.toString(), result);
    this.changed.fire();
  }

  finish(result: Result | undefined): void {
    if (result) this.bySubject.set(result.subject.toString(), result);
    this.isWatching = false;
    this.setRunning(undefined);
  }

  /** An edit brings new lenses by itself, and the Problems panel moves its own marks. */
  noteEdit({ document, contentChanges }: vscode.TextDocumentChangeEvent): void {
    if (contentChanges.length === 0 || document.languageId !== 'python') return;
    for (const result of this.all) result.isStale = true;
  }

  clear(): void {
    this.bySubject.clear();
    this.changed.fire();
  }

  dispose(): void {
    this.changed.dispose();
  }

  private setRunning(subject: vscode.Uri | undefined): void {
    this.running = subject;
    void vscode.commands.executeCommand('setContext', 'attnscope.running', subject !== undefined);
    this.changed.fire();
  }
}

/** A place with no file had none of the user's code beneath it, and falls to the subject. */
export function locate(
  { file, line = 0 }: Partial<Place>,
  { subject }: Pick<Result, 'subject'>,
): vscode.Location {
  const row = Math.max(0, line - 1);
  return new vscode.Location(file ? vscode.Uri.file(file) : subject, new vscode.Position(row, 0));
}
