/** The gradient of each attention sink, which is a sum over all the samples and queries that use it. */
import type { Head, Replay } from '../../../kernels/attention';
import type { Call, TensorSource } from '../../capture/capture';
import type { HeadIndex } from '../../model/heads';
import { spacingAt } from '../../model/precision';
import { CallReader, gridOf } from '../read/call-reader';
import { dtypeOf } from '../read/head-group';
import type { Comparison } from './compare';

/** Rounding errors of the rows are independent, and leave about one of these standard deviations. */
const DEVIATIONS = 16;
/** A float32 kernel sums in another order, and on a GPU may multiply as TensorFloat-32. */
const LEAST_EPSILON = { cpu: 2 ** -16, gpu: 2 ** -10 };

export interface SinkGradient extends HeadIndex {
  /** Undefined where backward returned none. */
  measured: number | undefined;
  replayed: number;
  allowed: number;
}

export function isWrong({ measured = 0, replayed, allowed }: SinkGradient): boolean {
  return !(Math.abs(measured - replayed) <= allowed);
}

interface Sum {
  index: HeadIndex;
  value: number;
  squares: number;
  heads: number;
}

export class SinkGradients {
  private readonly sums = new Map<string, Sum>();

  constructor(private readonly call: Call) {}

  add({ headGroup, replays }: Comparison): void {
    const { sinks } = this.call.tensors;
    if (!sinks) return;
    headGroup.heads.forEach(({ index, head }, member) => {
      const key = gridOf(this.call).indicesIn(sinks.shape, index).join();
      const sum = this.sums.get(key) ?? { index, value: 0, squares: 0, heads: 0 };
      this.sums.set(key, sum);
      addHead(sum, head, replays[member]);
    });
  }

  /** Of the sinks all of whose samples were replayed. */
  results(source: TensorSource): SinkGradient[] {
    const { call } = this;
    const { sinks, dsinks } = call.tensors;
    const isDue =
      call.learned?.includes('sinks') && call.stored.gradOut && !call.cut && !call.raised;
    if (!sinks || !isDue || (dsinks && !call.stored.dsinks)) return [];
    const dtypes = [dtypeOf(call), call.declared?.innerDtype, sinks.dtype];
    const epsilon = Math.max(
      LEAST_EPSILON[call.device === 'cpu' ? 'cpu' : 'gpu'],
      ...dtypes.map((dtype) => (dtype && dtype !== 'bool' ? spacingAt(1, dtype) / 2 : 0)),
    );
    const headsOfOne = gridOf(call).groupSize([sinks.shape]);
    return [...this.sums.values()]
      .filter(({ heads }) => heads === headsOfOne)
      .map(({ index, value, squares }) => ({
        ...index,
        measured: dsinks && new CallReader(call, source).matrix('dsinks', index)[0],
        replayed: value,
        allowed: DEVIATIONS * epsilon * Math.sqrt(squares + value ** 2),
      }));
  }
}

/** Each query gives minus its sink's weight times dO · O. */
function addHead(sum: Sum, { sink = -Infinity, gradOut, valueDim }: Head, replay: Replay): void {
  const { out, rowMax, rowSum } = replay;
  sum.heads++;
  for (let query = 0; gradOut && query < rowSum.length; query++) {
    if (rowSum[query] === 0) continue;
    const weight = Math.exp(sink - rowMax[query]) / rowSum[query];
    let [delta, squares] = [0, 0];
    for (let at = query * valueDim; at < (query + 1) * valueDim; at++) {
      delta += gradOut[at] * out[at];
      squares += (gradOut[at] * out[at]) ** 2;
    }
    sum.value -= weight * delta;
    // The weight is as exact as the logsumexp, whose rounding grows with its size.
    sum.squares += weight ** 2 * (squares + (delta * (1 + Math.abs(rowMax[query]) / 4)) ** 2);
  }
}
