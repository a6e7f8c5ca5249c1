/** Replays every head of a call, and puts the results together as tensors. */
import { type Head, HIDING_BIAS, type Kernels, type Replay } from '../../../kernels/attention';
import type { Call, TensorSource } from '../../capture/capture';
import type { TensorFacts } from '../../capture/schema';
import { sizeOf } from '../../model/heads';
import { type Floats, rowNorms, severityOf } from '../../model/matrix';
import { CallReader, gridOf } from '../read/call-reader';
import { isMaskedRow } from './peak';

/** JavaScript needs a few runs to be compiled too. The last run is the one that is timed. */
const MOST_RUNS = 5;
const WARM_AFTER_MS = 1000;

export type Tensors = Record<string, { shape: number[]; values: Float32Array }>;

export interface WholeCall {
  tensors: Tensors;
  ms: number;
  emptyRows: number;
  /** The query with the largest score. */
  largestRow: number;
  /** What the probe would have noted. */
  scores: NonNullable<Call['scores']>;
  maskedRowsIn: number | undefined;
}

export async function replayWholeCall(
  call: Call,
  source: TensorSource,
  {
    kernels,
    now,
    wantsMaskGradient,
  }: { kernels: Kernels; now: () => number; wantsMaskGradient: boolean },
): Promise<WholeCall> {
  const grid = gridOf(call);
  const reader = new CallReader(call, source, wantsMaskGradient);
  const heads = grid.all().map((index) => reader.head(index));
  let [replays, ms, spent]: [Replay[], number, number] = [[], 0, 0];
  for (let run = 0; run < MOST_RUNS && spent < WARM_AFTER_MS; run++) {
    const start = now();
    replays = await kernels.replay(heads);
    spent += ms = now() - start;
  }

  /** A matrix that several heads share gets the sum of their gradients. */
  const assemble = (
    facts: TensorFacts | undefined,
    partOf: (replay: Replay) => Floats | undefined,
  ): Tensors[string] => {
    const { shape = [], strides = [] } = facts ?? {};
    const values = new Float32Array(sizeOf(shape));
    const keysPerValue =
      facts === call.tensors.mask && (shape.at(-1) ?? 1) === 1 ? heads[0].keys : 1;
    grid.all().forEach((index, flat) => {
      const first = grid.offsetIn({ shape, strides }, index);
      const part = partOf(replays[flat]) ?? [];
      for (let at = 0; at < part.length; at++)
        values[first + Math.floor(at / keysPerValue)] += part[at];
    });
    return { shape, values };
  };
  const { q, k, v, out, mask } = call.tensors;
  const tensors: Tensors = {
    out: assemble(out, (replay) => replay.out),
    dq: assemble(q, ({ gradients }) => gradients?.dq),
    dk: assemble(k, ({ gradients }) => gradients?.dk),
    dv: assemble(v, ({ gradients }) => gradients?.dv),
    ...(wantsMaskGradient && { dmask: assemble(mask, ({ gradients }) => gradients?.dbias) }),
  };
  return { tensors, ms, ...summarise(heads, replays) };
}

function summarise(heads: Head[], replays: Replay[]): Omit<WholeCall, 'tensors' | 'ms'> {
  const scores = { largest: 0, largestIn: 0 };
  let [emptyRows, largestRow] = [0, 0];
  let maskedRowsIn: number | undefined;
  heads.forEach((head, flat) => {
    const { rowMax, rowSum } = replays[flat];
    const incoming = rowNorms(head.gradOut ?? head.q, head.valueDim);
    rowMax.forEach((max, row) => {
      const isFilled = max <= HIDING_BIAS / 2 && isMaskedRow(head, row);
      emptyRows += Number(isFilled || rowSum[row] === 0);
      if (isFilled && incoming[row] > 0) maskedRowsIn ??= flat;
      if (isFilled || severityOf(max) <= severityOf(scores.largest)) return;
      Object.assign(scores, { largest: Math.abs(max), largestIn: flat });
      largestRow = row;
    });
  });
  return { emptyRows, largestRow, scores, maskedRowsIn };
}
