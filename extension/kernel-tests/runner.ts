/** Runs inputs in the worker, within the time that is left, and keeps what became of each. */
import type { Kernels } from '../../kernels/attention';
import type { TensorSource } from '../capture/capture';
import type { KernelInput } from '../model/kernel-input';
import { judge, type Outcome, type Run } from './judge';
import type { Kernel } from './kernel';
import { sourceOf } from './source';
import type { Reply, Variation, Worker } from './worker';

export interface SweepHost {
  worker: Worker;
  source: TensorSource;
  kernels: Kernels;
  /** In seconds. */
  now: () => number;
  isStopped: () => boolean;
  /** After each input that counts, and with undefined for a run that only served to measure. */
  onRun: (reply: Reply, trial: Trial | undefined) => void;
}

export type Trial = Run &
  Outcome & {
    id: number;
    /** The time that was not the kernel's own. */
    overheadSeconds: number;
  };

/** The time is up, or the user has asked to stop. */
export class Stopped extends Error {}

/** Before anything is known of it. A first call may compile. */
const FIRST_SECONDS = 120;
const LEAST_SECONDS = { cpu: 8, afterHang: 1, cuda: 60 };
const TIMES_EXPECTED = 20;

export function keyOf(input: KernelInput): string {
  return JSON.stringify(input, Object.keys(input).sort());
}

/** Proportional to the time of a kernel whose tiles are about 32 wide. */
export function costOf({ batch, keyHeads, group, queries, keys, packing }: KernelInput): number {
  const sequences = ['equal', 'uneven', 'empty'].includes(packing) ? 2 : 1;
  const tiles = Math.ceil(queries / 32) * Math.ceil(keys / 32);
  return batch * keyHeads * group * sequences * (tiles + 2);
}

export class Runner {
  readonly trials: Trial[] = [];
  deadline = Infinity;
  private readonly byInput = new Map<string, Trial>();
  /** Of the calls that returned: the longest, and each one's time over its cost. */
  private slowest = 0;
  private readonly rates: number[] = [];
  private hasHung = false;

  constructor(
    readonly host: SweepHost,
    private readonly seed: number,
  ) {}

  known(input: KernelInput): Trial | undefined {
    return this.byInput.get(keyOf(input));
  }

  /** A run that does not count as an input of the sweep. `use` may read its tensors. */
  async measure<T>(
    kernel: Kernel,
    input: KernelInput,
    options: Variation & { hasBackward: boolean },
    use: (reply: Reply) => T | Promise<T>,
  ): Promise<T> {
    const reply = await this.call(kernel, input, options);
    try {
      return await use(reply);
    } finally {
      this.host.onRun(reply, undefined);
    }
  }

  async judge(kernel: Kernel, input: KernelInput, reply: Reply): Promise<Outcome> {
    return (await judge(kernel, [{ input, reply }], this.host.source, this.host.kernels))[0];
  }

  async run(kernel: Kernel, input: KernelInput): Promise<Trial> {
    return this.known(input) ?? (await this.runAll(kernel, [input]))[0];
  }

  /** Also those that have run before. Where the time ends among them, the first ones still count. */
  async runAll(kernel: Kernel, inputs: KernelInput[]): Promise<Trial[]> {
    const runs: Run[] = [];
    const began = this.host.now();
    const hasBackward = !kernel.withoutBackward;
    try {
      for (const input of inputs) {
        const reply = await this.call(kernel, input, { hasBackward });
        runs.push({ input, reply });
        // Until there is a rule to avoid, each further hang would use up its time limit.
        if (reply.ended?.how === 'hang') break;
      }
    } catch (error) {
      if (error instanceof Stopped) await this.record(kernel, runs, began);
      throw error;
    }
    return this.record(kernel, runs, began);
  }

  private async record(kernel: Kernel, runs: Run[], began: number): Promise<Trial[]> {
    const outcomes = await judge(kernel, runs, this.host.source, this.host.kernels);
    const own = runs.reduce((sum, { reply }) => sum + reply.seconds, 0);
    const overheadSeconds = (this.host.now() - began - own) / runs.length;
    return runs.map((run, at) => {
      const trial = { ...run, ...outcomes[at], id: this.trials.length, overheadSeconds };
      this.trials.push(trial);
      if (!this.known(run.input)) this.byInput.set(keyOf(run.input), trial);
      this.host.onRun(run.reply, trial);
      return trial;
    });
  }

  private async call(
    kernel: Kernel,
    input: KernelInput,
    { hasBackward, ...variation }: Variation & { hasBackward: boolean },
  ): Promise<Reply> {
    const { worker, now, isStopped } = this.host;
    if (isStopped() || now() > this.deadline) throw new Stopped();
    const reply = await worker.run({
      ...variation,
      ...sourceOf(kernel, input, this.seed, hasBackward),
      configuration: input.configuration,
      secondsAllowed: this.secondsAllowed(kernel, input),
    });
    // Stopping ends the worker, which is no crash of the kernel's.
    if (reply.ended && isStopped()) throw new Stopped();
    this.hasHung ||= reply.ended?.how === 'hang';
    if (reply.tensors.out) {
      this.slowest = Math.max(this.slowest, reply.seconds);
      this.rates.push(reply.seconds / costOf(input));
    }
    return reply;
  }

  /** The slowest call shows how long a kernel may take to compile. */
  private secondsAllowed({ subject }: Kernel, input: KernelInput): number {
    if (this.rates.length === 0) return this.hasHung ? LEAST_SECONDS.cpu : FIRST_SECONDS;
    const recent = this.rates.slice(-9).sort((a, b) => a - b);
    const expected = Math.max(this.slowest / 4, recent[recent.length >> 1] * costOf(input));
    const onCpu = this.hasHung ? LEAST_SECONDS.afterHang : LEAST_SECONDS.cpu;
    return Math.max(
      subject.device === 'cuda' ? LEAST_SECONDS.cuda : onCpu,
      TIMES_EXPECTED * expected,
    );
  }
}
