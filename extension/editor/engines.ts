import { join } from 'node:path';
import * as vscode from 'vscode';
import { CheckProblem } from '../common/problems';
import { chooseRuntime, EngineClient, type Runtime } from '../engine/client';
import type { Live, Progress, Source } from '../protocol/engine-messages';
import { reporter } from './progress';
import { pathSetting } from './run/interpreter';

/** An idle engine would hold on to the GPU that the user trains with. */
const IDLE_MS = 60_000;

/** The one way in which the editor starts a process, and so the place where trust is enforced. */
export class Engines implements vscode.Disposable {
  private parked: { engine: EngineClient; idle: NodeJS.Timeout } | undefined;
  /** The Node behind the latest engine. */
  runtime: Runtime | undefined;
  /** The engine of a running watch. Only it has the capture as it was diagnosed. */
  watching: { engine: EngineClient; capture: string | null } | undefined;

  constructor(
    readonly dist: string,
    /** The folder that holds the editor's captures. */
    readonly store: string,
    private readonly output: vscode.OutputChannel,
  ) {}

  /** The folder that holds the captures of trials. */
  get trialStore(): string {
    return join(this.store, '..', 'trials');
  }

  get sweepStore(): string {
    return join(this.store, '..', 'sweeps');
  }

  create(
    onProgress?: (progress: Progress) => void,
    onLive?: (live: Live) => void,
    onStopping?: () => void,
  ): EngineClient {
    return new EngineClient({
      dist: this.dist,
      ...this.launch(),
      output: {
        onText: (text) => {
          this.output.append(text);
        },
      },
      onProgress,
      onLive,
      onStopping,
    });
  }

  /** What an engine is started with, here or by a notebook's kernel. */
  launch(): { node: string; env: Record<string, string> } {
    requireTrust();
    this.runtime = chooseRuntime({
      setting: pathSetting('nodePath', undefined),
      execPath: process.execPath,
      isElectron: 'electron' in process.versions,
      dist: this.dist,
    });
    const onlyCpu = vscode.workspace.getConfiguration('attnscope').get('engine') === 'cpu';
    return { node: this.runtime.executable, env: onlyCpu ? { ATTNSCOPE_ENGINE: 'cpu' } : {} };
  }

  /** Runs `work` in a new engine, under a notification whose Cancel button stops that engine. */
  withProgress<T>(title: string, work: (engine: EngineClient) => Promise<T>): Thenable<T> {
    const options = { title, location: vscode.ProgressLocation.Notification, cancellable: true };
    return vscode.window.withProgress(options, (progress, token) => {
      const engine = this.create(reporter(progress, undefined));
      token.onCancellationRequested(() => engine.halt());
      return work(engine).finally(() => this.park(engine));
    });
  }

  /** Keeps an engine, with its compiled kernels, for the heatmap's next request. */
  park(engine: EngineClient): EngineClient {
    if (this.parked?.engine !== engine) this.dispose();
    clearTimeout(this.parked?.idle);
    this.parked = { engine, idle: setTimeout(this.dispose.bind(this), IDLE_MS) };
    return engine;
  }

  /** The engine to ask for pictures of `source`. */
  warm(source?: Source): EngineClient {
    if (source && 'capture' in source && source.capture === this.watching?.capture)
      return this.watching.engine;
    return this.park(this.parked?.engine ?? this.create());
  }

  dispose(): void {
    clearTimeout(this.parked?.idle);
    void this.parked?.engine.stop();
    this.parked = undefined;
  }
}

export function requireTrust(): void {
  if (vscode.workspace.isTrusted) return;
  throw new CheckProblem({
    code: 'untrusted',
    message: 'Attnscope runs nothing in a workspace that is not trusted.',
    nextStep: 'Trust this workspace if you would run its scripts yourself.',
  });
}
