/** A forward pass whose first head is read, to find out what a kernel computes. */
import type { Floats, Head } from '../../../kernels/attention';
import { replayReference } from '../../../kernels/reference';
import { CallReader } from '../../analysis/read/call-reader';
import { AXIS_ORDERS, type KernelInput } from '../../model/kernel-input';
import { difference, normOf } from '../../model/matrix';
import { callOf, expectedShape } from '../call';
import type { Kernel } from '../kernel';
import type { Runner } from '../runner';
import type { Reply } from '../worker';

export interface Output {
  head: Head;
  out: Floats;
}

export interface Observation {
  reply: Reply;
  /** The kernel, with the axes that its output has. */
  kernel: Kernel;
  /** Of its last head. Absent where there is no output that has the shape of attention's. */
  output?: Output;
}

/** Any 16-bit rounding leaves less than this, and any other mask or scale more. */
export const FITS = 0.03;

export function observe(runner: Runner, given: Kernel, input: KernelInput): Promise<Observation> {
  return runner.measure(given, input, { hasBackward: false }, (reply) => {
    const shape = reply.tensors.out?.shape.join();
    const outAxes = [given.outAxes, given.axes, ...outputOrdersFor(given)].find(
      (each) => expectedShape({ ...given, outAxes: each }, input, 'gradOut').join() === shape,
    );
    const kernel = {
      ...given,
      outAxes: outAxes ?? given.outAxes,
      triton: reply.triton,
    };
    const call = callOf(kernel, input, reply);
    if (!call) return { reply, kernel };
    const reader = new CallReader(call, runner.host.source);
    const index = { sample: input.batch - 1, head: input.keyHeads * input.group - 1 };
    return {
      reply,
      kernel,
      output: { head: reader.head(index), out: reader.matrix('out', index) },
    };
  });
}

/** A kernel may swap its heads and its sequence, or merge the heads. */
function outputOrdersFor({ axes }: Kernel): Kernel['axes'][] {
  return axes.length === 4 ? AXIS_ORDERS.filter((each) => /^(....|bse)$/.test(each)) : [];
}

/** The relative error of an output, if the head were as `change` says. Infinite for NaN. */
export function misfit({ head, out }: Output, change: Partial<Head> = {}): number {
  const expected = replayReference({ ...head, ...change }).out;
  const error = normOf(difference(out, expected)) / normOf(expected);
  return Number.isNaN(error) ? Infinity : error;
}
