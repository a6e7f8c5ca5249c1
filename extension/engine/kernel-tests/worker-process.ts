/** The Python process that runs a kernel. It is started again after it crashes or hangs. */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, truncateSync, writeSync } from 'node:fs';
import { constants } from 'node:os';
import { delimiter, join } from 'node:path';
import { createInterface } from 'node:readline';
import { TRACEBACK_FILE } from '../../capture/names';
import { SCRIPT_STDERR } from '../../common/constants';
import type { Raised, Reply, RunRequest, Subject, Worker } from '../../kernel-tests/worker';
import { attempt } from '../attempt';
import { endProcessTree } from '../script/process-tree';
import { cannotRun } from '../script/program';

export interface WorkerOptions {
  program: string;
  file: string;
  name: string;
  cwd: string;
  env: NodeJS.ProcessEnv;
  folder: string;
  probeFolder: string;
  redirects: boolean;
  onStart: (pid: number) => void;
}

export interface Loaded {
  subject?: Subject;
  raised?: Raised;
  isMissing?: boolean;
  noTorch?: string;
}

type Answer = Partial<Omit<Reply, 'ended'>> & Loaded & { ended?: number | string };

const PREFIX = 'attnscope:';
const LOAD_SECONDS = 180;
/** The worker ends itself when its time is up. This is for one that cannot. */
const GRACE_SECONDS = 10;
/** After these, CUDA refuses all further work in the process. */
const CUDA_FAULT =
  /illegal (memory access|instruction)|misaligned address|device-side assert|unspecified launch failure/;

export class WorkerProcess implements Worker {
  private child:
    | { process: ChildProcess; answers: AsyncIterator<string, undefined>; exit: Promise<unknown> }
    | undefined;
  private static runs = 0;

  constructor(private readonly options: WorkerOptions) {}

  async load(): Promise<Loaded & { ended?: string }> {
    const { program, file, name, cwd, env, folder, probeFolder, redirects, onStart } = this.options;
    const args = [
      '-m',
      'attnscope.kernel_tests',
      folder,
      file,
      name,
      ...(redirects ? ['--cpu'] : []),
    ];
    const process = spawn(program, args, {
      cwd,
      stdio: ['pipe', 'pipe', SCRIPT_STDERR],
      detached: globalThis.process.platform !== 'win32',
      windowsHide: true,
      env: {
        ...env,
        PYTHONPATH: [probeFolder, env.PYTHONPATH].filter(Boolean).join(delimiter),
        PYTHONUNBUFFERED: '1',
        ATTNSCOPE_CAPTURE: '',
      },
    });
    const exit = once(process, 'exit').catch(() => undefined);
    if (process.pid === undefined || !process.stdout) throw cannotRun(program);
    process.stdin?.on('error', () => undefined);
    this.child = {
      process,
      exit,
      answers: createInterface(process.stdout)[Symbol.asyncIterator](),
    };
    onStart(process.pid);
    const { ended, ...loaded } = await this.answer(LOAD_SECONDS);
    return ended === undefined ? loaded : { ended: describeEnd(ended) };
  }

  async run(request: RunRequest): Promise<Reply> {
    if (!this.child) await this.load();
    const { folder } = this.options;
    const file = join(folder, `input-${WorkerProcess.runs++}.safetensors`);
    this.child?.process.stdin?.write(`${JSON.stringify({ ...request, file })}\n`);
    const began = performance.now();
    const { ended, ...answer } = await this.answer(request.secondsAllowed + GRACE_SECONDS);
    const reply = {
      file,
      seconds: 0,
      tensors: {},
      outside: [],
      changed: [],
      origins: {},
      unwritten: [],
      ...answer,
    };
    if (ended !== undefined)
      return {
        ...reply,
        seconds: (performance.now() - began) / 1000,
        ended: this.endingOf(ended, request),
      };
    const { raised } = reply;
    if (!raised || !CUDA_FAULT.test(raised.message)) return reply;
    await this.end();
    const stack = raised.location ? [raised.location] : [];
    return {
      ...reply,
      ended: { how: 'crash', detail: raised.message.split('\n')[0], phase: raised.phase, stack },
    };
  }

  async end(): Promise<void> {
    const { child } = this;
    this.child = undefined;
    if (child?.process.pid === undefined) return;
    const isRunning = child.process.exitCode === null && child.process.signalCode === null;
    if (isRunning) await endProcessTree(child.process.pid);
  }

  private async answer(seconds: number): Promise<Answer> {
    const { child } = this;
    if (!child) return { ended: 'a worker that did not start again' };
    const state = { isOverdue: false };
    const timer = setTimeout(() => {
      state.isOverdue = true;
      void this.end();
    }, 1000 * seconds);
    try {
      for (let line; (line = (await child.answers.next()).value) !== undefined;) {
        if (line.startsWith(PREFIX)) return JSON.parse(line.slice(PREFIX.length)) as Answer;
        if (line) writeSync(SCRIPT_STDERR, `${line}\n`);
      }
      await child.exit;
      this.child = undefined;
      return {
        ended: state.isOverdue
          ? 'timeout'
          : (child.process.signalCode ?? child.process.exitCode ?? 0),
      };
    } finally {
      clearTimeout(timer);
    }
  }

  /** From what Python's faulthandler wrote. */
  private endingOf(status: number | string, { secondsAllowed }: RunRequest): Reply['ended'] {
    const { folder, probeFolder, file: own } = this.options;
    const path = join(folder, TRACEBACK_FILE);
    const text = attempt(() => readFileSync(path, 'utf8')) ?? '';
    attempt(() => {
      truncateSync(path);
    });
    const frames = [...text.matchAll(/^ {2}File "(.*)", line (\d+) in (.*)$/gm)];
    const isLibrary = (file: string): boolean =>
      file.startsWith(probeFolder) ||
      /^<|site-packages|dist-packages|[\\/][Ll]ib[\\/](python[\d.]+[\\/])?\w/.test(file);
    const isHang = status === 'timeout' || text.startsWith('Timeout');
    return {
      how: isHang ? 'hang' : 'crash',
      detail: isHang ? `a time limit of ${Math.round(secondsAllowed)} s` : describeEnd(status),
      phase: frames.some(([, , , name]) => /^(backward|grad|_engine_run_backward)$/.test(name))
        ? 'backward'
        : 'forward',
      stack: frames
        .map(([, file, line]) => ({ file: unescaped(file), line: Number(line), text: '' }))
        .filter(({ file }) => file === own || !isLibrary(file)),
    };
  }
}

/** faulthandler writes only ASCII. */
function unescaped(path: string): string {
  return path.replace(/\\(?:x([\da-f]{2})|u([\da-f]{4})|U([\da-f]{8}))/g, (...match: string[]) =>
    String.fromCodePoint(parseInt(match.slice(1, 4).join(''), 16)),
  );
}

/** A negative status is a signal's number. */
function describeEnd(status: number | string): string {
  if (typeof status === 'string') return status === 'timeout' ? 'a time limit' : status;
  return (
    Object.entries(constants.signals).find(([, number]) => number === -status)?.[0] ??
    `exit status ${status}`
  );
}
