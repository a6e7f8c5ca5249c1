import { basename } from 'node:path';
import * as vscode from 'vscode';
import { cellIn, isPrompt } from '../../model/cells';
import type { CheckRequest } from '../../protocol/check-request';
import type { Diagnosis, LoadedSource } from '../../protocol/engine-messages';
import type { Place } from '../../protocol/report';
import type { ReplayOptions } from '../captures/replay-options';
import type { Baseline } from './baseline';

export type RunOptions = Pick<CheckRequest, 'watch' | 'cpu' | 'compile'> & { gpu?: string };

/** How a result came about, and so how to get it again. */
export type Origin =
  | { kind: 'script'; options: RunOptions }
  /** Its subject is the file, with the kernel's name as the fragment. */
  | { kind: 'kernel' }
  /** Its subject is the notebook, and `cell` the cell's name as it was then. */
  | { kind: 'cell'; cell: string; watch: boolean }
  | { kind: 'capture'; gpu?: string; isExample: boolean }
  | { kind: 'tensors'; options: ReplayOptions };

/** A diagnosis, tied to the source as it is now. */
export class Result implements Diagnosis {
  readonly report: Diagnosis['report'];
  readonly overview: Diagnosis['overview'];
  readonly source: Diagnosis['source'];
  readonly edited: Place[];
  readonly loaded: LoadedSource[];
  readonly script: Diagnosis['script'];
  time = new Date();
  /** It is from before the editor last started. */
  isRestored = false;
  /** Its capture must be diagnosed again before it can be shown. */
  needsReading = false;
  /** Its baseline has read the files that it names. */
  isSettled = false;
  /** Identifies this run among those of the same script: its capture, if it has one. */
  readonly uri: vscode.Uri;

  constructor(
    diagnosis: Diagnosis,
    /** The script that ran, or the capture or file that was opened. */
    readonly subject: vscode.Uri,
    readonly origin: Origin,
    readonly baseline: Baseline,
    /** What the engine was asked, for a script that has run to its end here. */
    readonly request?: CheckRequest,
  ) {
    ({ report: this.report, overview: this.overview, source: this.source } = diagnosis);
    this.script = diagnosis.script;
    this.edited = diagnosis.edited ?? [];
    this.loaded = diagnosis.loaded ?? [];
    this.uri = this.folder ? vscode.Uri.file(this.folder) : subject;
  }

  get name(): string {
    if (this.origin.kind === 'cell') return basename(this.origin.cell);
    return (this.origin.kind === 'capture' ? this.script?.name : undefined) ?? nameOf(this.subject);
  }

  /** The script of an opened capture, if this workspace has it and that run is not still going. */
  get scriptHere(): vscode.Uri | undefined {
    const hasEnded = this.report.problem?.code !== 'cancelled';
    const file = this.origin.kind === 'capture' && hasEnded && !this.isExample && this.script?.file;
    return file ? vscode.Uri.file(file) : undefined;
  }

  /** Undefined while its notebook is closed, and once it has been deleted. */
  get checkedCell(): vscode.NotebookCell | undefined {
    return this.origin.kind === 'cell' ? this.baseline.cells.cellOf(this.origin.cell) : undefined;
  }

  get isExample(): boolean {
    return this.origin.kind === 'capture' && this.origin.isExample;
  }

  /** Such as "14:05" for today, and with the date for another day. */
  get when(): string {
    const isToday = this.time.toDateString() === new Date().toDateString();
    const dateStyle = isToday ? undefined : 'medium';
    return this.time.toLocaleString(vscode.env.language, { dateStyle, timeStyle: 'short' });
  }

  /** Where its tensors are stored. */
  get folder(): string | null {
    return this.source && 'sweep' in this.source ? this.source.sweep : this.report.capture;
  }

  /** Whether its source has changed since. */
  get isStale(): boolean {
    return this.baseline.isEdited || this.edited.length > 0;
  }

  /** Whether a trial would differ from this run by its edit alone. */
  get canRunAgain(): boolean {
    return this.request !== undefined && !this.isStale;
  }

  /** Every file that the report mentions. */
  get files(): string[] {
    const { calls, findings, problem } = this.report;
    const places = [...calls, ...findings, ...findings.flatMap(({ related }) => related), problem];
    return [this.subject.fsPath, ...places.flatMap((place) => place?.file || [])];
  }

  /** A restored result says nothing of a line that has changed. */
  marks(place: Partial<Place>): boolean {
    const { file, line = 0 } = place;
    return !this.isRestored || !file || this.lineNow({ file, line }) !== undefined;
  }

  /** Undefined if that very line has been edited. */
  lineNow(place: Place): number | undefined {
    const { line, isEdited } = this.baseline.moved(place);
    const isGone = this.edited.some((each) => each.file === place.file && each.line === place.line);
    return isEdited || isGone ? undefined : line;
  }

  /**
   * A place with no file, as when no user code was on the stack, maps to the top of the subject.
   */
  locate({ file, line = 0 }: Partial<Place>): vscode.Location {
    if (!file || isPrompt(file)) {
      const top = this.checkedCell?.document.uri ?? this.subject.with({ fragment: '' });
      return new vscode.Location(top, new vscode.Position(0, 0));
    }
    const { uri, range } = locationOf({ file, line: this.baseline.moved({ file, line }).line });
    return new vscode.Location(this.baseline.cells.cellOf(file)?.document.uri ?? uri, range);
  }
}

export function locationOf({ file, line }: Place): vscode.Location {
  const cell = cellIn(file);
  const uri = vscode.Uri.file(cell?.notebook ?? file).with({
    fragment: cell && `cell ${cell.index + 1}`,
  });
  return new vscode.Location(uri, new vscode.Position(Math.max(0, line - 1), 0));
}

/** "train.py", or "kernels.py:attention". */
export function nameOf({ fsPath, fragment }: vscode.Uri): string {
  return [basename(fsPath), fragment].filter(Boolean).join(':');
}
