/** `attnscope test`: starts a worker on the kernel, sweeps it, and reports. */
import { statSync } from 'node:fs';
import { resolve } from 'node:path';
import { writeManifest } from '../../capture/folder';
import { readElements } from '../../capture/safetensors';
import { CheckProblem, usage } from '../../common/problems';
import { discover } from '../../kernel-tests/discover';
import { NeedsCuda } from '../../kernel-tests/discover/problems';
import type { Kernel } from '../../kernel-tests/kernel';
import { reportOn } from '../../kernel-tests/report';
import { Runner, Stopped } from '../../kernel-tests/runner';
import { sweep } from '../../kernel-tests/sweep';
import type { Diagnosis } from '../../protocol/engine-messages';
import type { KernelTestRequest } from '../../protocol/kernel-tests';
import type { EngineHost } from '../diagnoser';
import { layered } from '../script/environment';
import { programFor } from '../script/program';
import { createCaptureFolder } from '../store/folders';
import { readSetAside } from '../store/set-aside';
import { tidySetAside } from '../store/set-aside-folder';
import { loadedSourcesIn } from '../store/sources';
import { loadingProblem } from './loading';
import { KeptTensors, writeSweep } from './sweep-folder';
import { WorkerProcess } from './worker-process';

/** A quick kernel ends before its time, since ever more inputs find ever less. */
const INPUTS_PER_SECOND = 25;
const PROGRESS_SECONDS = 0.2;
const DISCOVERY_SECONDS = 180;
const NAME = /^[\p{L}_][\p{L}\p{N}_]*(\.[\p{L}_][\p{L}\p{N}_]*)*$/u;

const now = (): number => performance.now() / 1000;

export class KernelTester {
  private workers: WorkerProcess[] = [];
  private isStopped = false;

  constructor(private readonly host: EngineHost) {}

  /** The sweep then reports what it has. */
  async halt(): Promise<void> {
    this.isStopped = true;
    await this.endWorkers();
  }

  async test(asked: KernelTestRequest): Promise<Diagnosis> {
    const request = { ...asked, file: resolve(asked.cwd, asked.file) };
    const { file, name, cwd, store } = request;
    if (!statSync(file, { throwIfNoEntry: false })?.isFile()) {
      const nextStep = 'Give the Python file that defines the kernel, as in kernels.py:attention.';
      throw new CheckProblem({
        code: 'no-script',
        message: `There is no file at ${file}.`,
        nextStep,
      });
    }
    if (!NAME.test(name))
      throw usage(`"${name}" is not a Python name.`, 'Name a function or a class.');
    this.isStopped = false;
    const folder = createCaptureFolder({ store });
    const manifest = { command: ['test', `${file}:${name}`], cwd };
    writeManifest(folder, manifest);
    try {
      const diagnosis = await this.sweepIn(folder, request, false).catch(async (error: unknown) => {
        if (!(error instanceof NeedsCuda) || this.isStopped) throw error;
        await this.endWorkers();
        return this.sweepIn(folder, request, true);
      });
      diagnosis.report.setAside = readSetAside(folder);
      return { ...diagnosis, source: { sweep: folder }, loaded: loadedSourcesIn(folder) };
    } catch (error) {
      if (!(error instanceof Stopped)) throw error;
      throw this.endedBeforeSweep(name);
    } finally {
      await this.endWorkers();
      tidySetAside(folder);
      writeManifest(folder, { ...manifest, exit: { code: 0, signal: null } });
      this.host.send({ type: 'script-ended' });
    }
  }

  private endedBeforeSweep(name: string): CheckProblem {
    return new CheckProblem(
      this.isStopped
        ? {
            code: 'cancelled',
            message: 'The test was stopped before the sweep began.',
            nextStep: 'Test the kernel again.',
          }
        : {
            code: 'not-callable',
            message: `${name} took over ${DISCOVERY_SECONDS} s on its first small inputs.`,
            nextStep:
              'State its axes with # attnscope: kernel[axes=bshd], so that fewer are tried.',
          },
    );
  }

  private async sweepIn(
    folder: string,
    request: KernelTestRequest,
    redirects: boolean,
  ): Promise<Diagnosis> {
    const { file, name, seed, seconds, inputs = INPUTS_PER_SECOND * seconds } = request;
    const [kernels, worker] = [this.host.replayer(), this.workerFor(folder, request, redirects)];
    // Shaders compile while Python starts.
    void kernels.then((each) => each.prepare());
    const loaded = await worker.load();
    if (this.isStopped) throw new Stopped();
    if (!loaded.subject) throw loadingProblem(loaded, request);

    const replayer = await kernels;
    const kept = new KeptTensors(request.keepsTensors ?? false);
    const state: { kernel?: Kernel; interpreter?: WorkerProcess; began: number; shown: number } = {
      began: now(),
      shown: 0,
    };
    const runner: Runner = new Runner(
      {
        worker: {
          run: (run) =>
            (run.interprets
              ? (state.interpreter ??= this.workerFor(folder, request, redirects, true))
              : worker
            ).run(run),
        },
        source: { read: readElements },
        kernels: replayer,
        now,
        isStopped: () => this.isStopped,
        onRun: (reply, trial) => {
          kept.keepOrRemove(reply, trial, state.kernel);
          if (!trial || now() - state.shown < PROGRESS_SECONDS) return;
          state.shown = now();
          const share = Math.max((now() - state.began) / seconds, trial.id / inputs);
          const failed = runner.trials.filter((each) => each.state === 'failed').length;
          this.host.send({
            type: 'progress',
            progress: {
              phase: 'sweeping',
              inputs: trial.id + 1,
              failed,
              share: Math.min(1, share),
            },
          });
        },
      },
      seed,
    );
    runner.deadline = now() + DISCOVERY_SECONDS;
    const kernel = (state.kernel = await discover(runner, {
      ...loaded.subject,
      isRedirected: redirects,
    }));
    const left = Math.max(seconds / 2, seconds - (now() - state.began));
    const explorer = await sweep(runner, kernel, { ...request, inputs, end: now() + left });
    const { calls } = kept;
    const diagnosis = await reportOn(explorer, {
      name,
      seed,
      seconds: now() - state.began,
      engine: () => replayer.info,
      calls,
    });
    writeSweep(folder, { kernel, name, file, seed, calls });
    return diagnosis;
  }

  private workerFor(
    folder: string,
    request: KernelTestRequest,
    redirects: boolean,
    interprets = false,
  ): WorkerProcess {
    const { probeFolder, send } = this.host;
    const variables = layered([
      this.host.env,
      request.env ?? {},
      interprets ? { TRITON_INTERPRET: '1' } : {},
    ]);
    const env = Object.fromEntries(
      Object.entries(variables).map(([name, value]) => [name, value ?? undefined]),
    );
    const worker = new WorkerProcess({
      ...request,
      program: programFor(request.python, request.cwd, env),
      env,
      folder,
      probeFolder,
      redirects,
      onStart: (pid) => {
        send({ type: 'script-started', pid, capture: folder, hasRealWrites: false, isSweep: true });
      },
    });
    this.workers.push(worker);
    return worker;
  }

  private async endWorkers(): Promise<void> {
    await Promise.all(this.workers.splice(0).map((worker) => worker.end()));
  }
}
