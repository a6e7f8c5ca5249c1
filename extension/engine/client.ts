/** Starts an engine process and talks to it. The editor and the command line see only this. */
import { type ChildProcess, spawn } from 'node:child_process';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { SCRIPT_STDERR } from '../common/constants';
import { CheckProblem, uncheckedDiagnosis } from '../common/problems';
import type {
  Diagnosis,
  EngineMethods,
  FromEngine,
  Interruption,
  Live,
  Method,
  Progress,
} from '../protocol/engine-messages';
import type { Problem } from '../protocol/report';
import { RunningScript } from './script/running-script';
import { holdCaptures } from './store/holders';
import { readSetAside } from './store/set-aside';
import { tidySetAside } from './store/set-aside-folder';

export { layered, withChanges } from './script/environment';
export { createCaptureFolder } from './store/folders';
export { holdCaptures } from './store/holders';
export { gpuNamed, localGpu } from './gpu/local-gpu';
export { NO_PYTHON, pythonOnPath, torchVersionIn } from './script/python';
export { chooseRuntime, type Runtime } from './runtime';

const DRIVER_OUTPUT_KEPT = 4000;

export interface ClientOptions {
  dist: string;
  node: string;
  env?: NodeJS.ProcessEnv;
  /** The script shares the engine's streams: a terminal's descriptors, or a listener for its text. */
  output: { stdout: number } | { onText: (text: string) => void };
  onProgress?: (progress: Progress) => void;
  onLive?: (live: Live) => void;
  /** The script is being waited for with no time limit, and the next `halt` will kill it. */
  onStopping?: () => void;
}

interface Pending {
  resolve: (result: never) => void;
  reject: (problem: CheckProblem) => void;
}

interface CaptureParams {
  capture?: string;
  captures?: string[];
  runs?: unknown[];
  source?: { capture?: string; sweep?: string };
}

export class EngineClient {
  private engine: ChildProcess | undefined;
  private readonly pending = new Map<number, Pending>();
  private nextId = 0;
  private script: RunningScript | undefined;
  private hasRealWrites = false;
  private isSweep = false;
  private haltsAsked = 0;
  private readonly held = new Map<string, () => void>();
  private capture: string | null = null;

  constructor(private readonly options: ClientOptions) {}

  /** Whether the next `halt` would kill the script. */
  get isStopping(): boolean {
    return this.haltsAsked > 0;
  }

  request<M extends Method>(
    method: M,
    params: EngineMethods[M]['params'],
  ): Promise<EngineMethods[M]['result']> {
    const engine = (this.engine ??= this.start());
    const id = this.nextId++;
    // Protect the captures from pruning now, and for as long as the engine may read them.
    for (const capture of capturesIn(params))
      if (!this.held.has(capture)) this.held.set(capture, holdCaptures([capture]));
    return new Promise((resolve, reject) => {
      this.pending.set(id, { resolve, reject });
      // A failed send means a dead engine, which its exit reports.
      engine.send({ id, method, params }, () => undefined);
    });
  }

  /** As `request`, with a failure turned into a report that says "could not check". */
  async diagnose<M extends 'check' | 'report' | 'replay' | 'test'>(
    method: M,
    params: EngineMethods[M]['params'],
  ): Promise<Diagnosis> {
    try {
      return await this.request(method, params);
    } catch (error) {
      if (!(error instanceof CheckProblem)) throw error;
      const diagnosis = uncheckedDiagnosis(error.problem, method === 'test' ? null : this.capture);
      if (this.capture) diagnosis.report.setAside = readSetAside(this.capture);
      return diagnosis;
    }
  }

  /**
   * If the script's writes are real, interrupts it like Ctrl+C, or kills it on a second request,
   * and the check still reports. So does a sweep, on the first request. Otherwise the same as `stop`.
   */
  async halt(how: Interruption = 'SIGINT'): Promise<void> {
    const { script, engine } = this;
    if (script && this.isSweep && this.haltsAsked++ === 0) {
      await this.request('halt', { how: 'kill' }).catch(() => undefined);
      return;
    }
    if (!script || !this.hasRealWrites) return this.stop();
    const isKill = this.haltsAsked++ > 0;
    if (!isKill) this.options.onStopping?.();
    if (!engine) return isKill ? script.kill() : undefined;
    script.isStopping = true;
    await this.request('halt', { how: isKill ? 'kill' : how }).catch(() => undefined);
  }

  /**
   * Ends the engine and its script. A script whose writes are real is interrupted, and the engine
   * waits for it. A later request starts a new engine.
   */
  stop(): Promise<void> {
    return this.end({
      code: 'cancelled',
      message: 'The check was cancelled.',
      nextStep: 'What was captured until then can still be diagnosed.',
    });
  }

  private start(): ChildProcess {
    const { dist, node, env, output } = this.options;
    const [stdin, stdout, stderr] =
      'stdout' in output
        ? (['inherit', output.stdout, process.stderr.fd] as const)
        : (['ignore', 'pipe', 'pipe'] as const);
    // On Windows Python would write to a pipe in the ANSI code page, and raise for what that lacks.
    const encoding = process.platform === 'win32' &&
      'onText' in output && { PYTHONIOENCODING: 'utf-8' };
    const engine = spawn(node, [join(dist, 'engine.js')], {
      // Drivers print to the engine's stderr, so the script's stderr gets its own descriptor.
      stdio: [stdin, stdout, 'pipe', stderr, 'ipc'],
      // Its own group, so that Ctrl+C reaches only the client, which ends things in order.
      detached: process.platform !== 'win32',
      windowsHide: true,
      env: {
        ...encoding,
        ...process.env,
        ELECTRON_RUN_AS_NODE: '1',
        ATTNSCOPE_HOST: process.env.ATTNSCOPE_HOST ?? process.execPath,
        ...env,
      },
    });
    const show = 'onText' in output ? output.onText : (text: string) => process.stderr.write(text);
    for (const stream of [engine.stdout, engine.stdio[SCRIPT_STDERR] as Readable | null]) {
      stream?.setEncoding('utf8').on('data', show);
    }
    let driverOutput = '';
    engine.stderr
      ?.setEncoding('utf8')
      .on(
        'data',
        (text: string) => (driverOutput = (driverOutput + text).slice(-DRIVER_OUTPUT_KEPT)),
      );
    const onGone = (how: string): void => {
      if (this.engine !== engine) return;
      show(driverOutput);
      void this.end({
        code: 'engine-stopped',
        message: `The engine stopped unexpectedly (${how}).`,
        nextStep:
          'Check again. If a GPU driver keeps crashing it, set attnscope.engine or ATTNSCOPE_ENGINE to cpu.',
      });
    };
    engine.on('message', (message: FromEngine) => {
      this.receive(message);
    });
    engine.on('error', (error) => {
      onGone(error.message);
    });
    engine.on('exit', (code, signal) => {
      onGone(signal ?? `exit status ${code ?? 'unknown'}`);
    });
    return engine;
  }

  private receive(message: FromEngine): void {
    switch (message.type) {
      case 'result':
      case 'problem': {
        const pending = this.pending.get(message.id);
        this.pending.delete(message.id);
        if (message.type === 'result') pending?.resolve(message.result as never);
        else pending?.reject(new CheckProblem(message.problem));
        break;
      }
      case 'progress':
        this.options.onProgress?.(message.progress);
        break;
      case 'interim':
      case 'history':
        this.options.onLive?.(message);
        break;
      case 'script-started':
        this.script = new RunningScript(message.pid, message.capture);
        this.hasRealWrites = message.hasRealWrites;
        this.isSweep = message.isSweep ?? false;
        this.haltsAsked = 0;
        this.capture = message.capture;
        break;
      case 'script-stopping':
        if (this.script) this.script.isStopping = true;
        if (message.isOverdue) this.noteStopping();
        break;
      case 'script-ended':
        this.script = undefined;
        break;
    }
  }

  private noteStopping(): void {
    if (this.haltsAsked > 0) return;
    this.haltsAsked = 1;
    this.options.onStopping?.();
  }

  private async end(problem: Problem): Promise<void> {
    const { engine, script } = this;
    if (!engine) return;
    const pending = [...this.pending.values()];
    this.engine = undefined;
    this.pending.clear();
    if (!script && pending.length > 0 && this.capture === null && engine.connected) {
      // It may be starting the script at this moment, and only it would know the pid.
      engine.disconnect();
      setTimeout(() => engine.kill('SIGKILL'), 3000).unref();
    } else if (script && this.hasRealWrites && problem.code === 'cancelled' && engine.connected) {
      engine.disconnect();
    } else if (script && this.hasRealWrites) {
      engine.kill('SIGKILL');
      this.noteStopping();
      await script.interrupt('SIGINT');
      await script.ended();
    } else {
      // Kill the script first. On Windows it dies with the engine, and its workers could not be
      // found.
      const killed = script?.kill();
      // It may be deep in a replay, where it would not notice a request to stop.
      engine.kill('SIGKILL');
      await killed;
      if (script) tidySetAside(script.capture);
    }
    if (this.script === script) this.script = undefined;
    for (const release of this.held.values()) release();
    this.held.clear();
    for (const { reject } of pending) reject(new CheckProblem(problem));
  }
}

function capturesIn(params: object): string[] {
  const { capture, captures = [], runs = [], source } = params as CaptureParams;
  return [capture, ...captures, ...runs, source?.capture, source?.sweep].filter(
    (each) => typeof each === 'string',
  );
}
