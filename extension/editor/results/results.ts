import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import type { Finding } from '../../protocol/report';
import { Baseline } from './baseline';
import type { Origin, Result } from './result';

const LATEST_KEPT = 30;
const EARLIER_KEPT = 30;
/** File watchers miss excluded folders, and a network disk's changes from another machine. */
const DISK_POLL_MS = 1000;

interface Run {
  subject: vscode.Uri;
  origin: Origin;
  baseline: Baseline;
  isStopping?: boolean;
}

/** The latest result of each subject, the runs before those, and the script that is running. */
export class Results implements vscode.Disposable {
  /** Newest first. */
  all: Result[] = [];
  earlier: Result[] = [];
  running: Run | undefined;
  /** The finding whose fix is being tried. */
  trying: Finding | undefined;
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changed.event;
  private readonly subscriptions = [
    this.changed,
    vscode.workspace.onDidOpenTextDocument((document) => {
      this.note(document);
    }),
    vscode.workspace.onDidChangeTextDocument(({ document }) => {
      this.note(document);
    }),
  ];

  private diskPoll: NodeJS.Timeout | undefined;

  get listed(): Result[] {
    return [...this.all, ...this.earlier];
  }

  get isWatching(): boolean {
    return this.running?.origin.kind === 'script' && Boolean(this.running.origin.options.watch);
  }

  /** By its subject, or by its capture, which also finds an earlier run. */
  of(uri: vscode.Uri): Result | undefined {
    return (
      this.all.find(({ subject }) => isSame(subject, uri)) ??
      this.listed.find((each) => each.folder && isSame(each.uri, uri))
    );
  }

  /** For a command: the one that it names, or else the newest. */
  required(uri?: vscode.Uri): Result {
    const result = uri ? this.of(uri) : this.all.at(0);
    if (result) return result;
    throw usage(
      'There is no result yet.',
      'Click "Check backward pass" in a training script, or open a capture.',
    );
  }

  /** The run of the same script that came before it. */
  before({ subject, time }: Result): Result | undefined {
    return this.earlier.find(
      (each) => each.time < time && isSame(each.subject, subject) && each.report.calls.length > 0,
    );
  }

  isRunning(subject: vscode.Uri): boolean {
    return this.running !== undefined && isSame(this.running.subject, subject);
  }

  /** Removes the previous result at once, so that it is not mistaken for that of a failed check. */
  begin(subject: vscode.Uri, origin: Origin): Run {
    const last = this.all.filter((each) => isSame(each.subject, subject));
    this.all = this.all.filter((each) => !last.includes(each));
    this.earlier = [...last.filter(({ source }) => source), ...this.earlier].slice(0, EARLIER_KEPT);
    const run = { subject, origin, baseline: new Baseline(true) };
    this.setRunning(run);
    return run;
  }

  end(): void {
    this.setRunning(undefined);
  }

  setTrying(finding: Finding | undefined): void {
    this.trying = finding;
    this.setRunning(this.running);
  }

  /** It replaces what a watch had found so far, or the same capture opened before. */
  async add(result: Result): Promise<void> {
    const others = this.all.filter(({ subject }) => !isSame(subject, result.subject));
    this.all = [result, ...others].slice(0, LATEST_KEPT);
    await this.settle([result]);
  }

  async restore(restored: Result[]): Promise<void> {
    for (const result of restored.toSorted((a, b) => Number(b.time) - Number(a.time))) {
      const isEarlier = this.all.some(({ subject }) => isSame(subject, result.subject));
      (isEarlier ? this.earlier : this.all).push(result);
    }
    if (restored.length > 0) await this.settle(this.listed);
  }

  /** Keeps its place in the list. */
  async replace(old: Result, result: Result): Promise<void> {
    this.all = this.all.map((each) => (each === old ? result : each));
    this.earlier = this.earlier.map((each) => (each === old ? result : each));
    await this.settle([result]);
  }

  remove(result: Result): void {
    this.all = this.all.filter((each) => each !== result);
    this.earlier = this.earlier.filter((each) => each !== result);
    this.changed.fire();
  }

  /** After a result has changed in place. */
  touch(): void {
    this.changed.fire();
  }

  /** A watch that goes on stays. */
  clear(): void {
    this.all = this.all.filter(({ subject }) => this.isRunning(subject));
    this.earlier = [];
    this.changed.fire();
  }

  dispose(): void {
    vscode.Disposable.from(...this.subscriptions).dispose();
    clearTimeout(this.diskPoll);
    this.all = [];
  }

  private async settle(results: Result[]): Promise<void> {
    for (const result of results) {
      await result.baseline.name(result.files, this.all.includes(result) ? result.loaded : []);
      result.isSettled = true;
    }
    this.diskPoll ??= setTimeout(() => void this.readDisk(), DISK_POLL_MS);
    this.changed.fire();
  }

  private async readDisk(): Promise<void> {
    const began = performance.now();
    const changes = await Promise.all(this.all.map(({ baseline }) => baseline.readDisk()));
    if (changes.includes(true)) this.changed.fire();
    // A large project on a slow disk is read less often.
    const rest = Math.max(DISK_POLL_MS, 10 * (performance.now() - began));
    this.diskPoll = this.all.length > 0 ? setTimeout(() => void this.readDisk(), rest) : undefined;
  }

  private note(document: vscode.TextDocument): void {
    const holders = [...this.listed, ...(this.running ? [this.running] : [])];
    const baselines = [...new Set(holders.map(({ baseline }) => baseline))];
    if (baselines.filter((baseline) => baseline.note(document)).length > 0) this.changed.fire();
  }

  private setRunning(run: Run | undefined): void {
    this.running = run;
    const isBusy = (run ?? this.trying) !== undefined;
    void vscode.commands.executeCommand('setContext', 'attnscope.running', isBusy);
    this.changed.fire();
  }
}

export function isSame(one: vscode.Uri, other: vscode.Uri): boolean {
  return one.toString() === other.toString();
}
