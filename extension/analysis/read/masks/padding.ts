/** Where the batch's padding is, judged by the model's input and not by the mask. */
import type { Range } from '../../../../kernels/attention';
import { dotRows } from '../../../../kernels/rows';
import type { Call, TensorSource } from '../../../capture/capture';
import { CallReader, gridOf } from '../call-reader';

/** Repeats at the ends of samples. Fewer could be chance. */
const FEWEST_REPEATS = 3;
/** A filler that is common among the real tokens is just a token. */
const MOST_INSIDE = 0.05;

/** By sample, the keys that are real. Nothing if the input shows no padding. */
export function realKeysOf(tokens: number[][]): Range[] | undefined {
  const repeats = new Map<string, { value: number; isAtEnd: boolean; count: number }>();
  for (const sample of tokens) {
    for (const isAtEnd of [true, false]) {
      const value = sample[isAtEnd ? sample.length - 1 : 0];
      const key = [value, isAtEnd].join();
      const count = (repeats.get(key)?.count ?? 0) + runLength(sample, value, isAtEnd) - 1;
      repeats.set(key, { value, isAtEnd, count });
    }
  }
  const [{ value, isAtEnd, count }] = [...repeats.values()].sort((a, b) => b.count - a.count);
  if (count < FEWEST_REPEATS) return undefined;
  const real = tokens.map((sample) => {
    const padded = runLength(sample, value, isAtEnd);
    return isAtEnd
      ? { start: 0, end: sample.length - padded }
      : { start: padded, end: sample.length };
  });
  const inside = real.flatMap(({ start, end }, at) => tokens[at].slice(start, end));
  const isRare = inside.filter((each) => each === value).length <= MOST_INSIDE * inside.length;
  return isRare && inside.length > 0 ? real : undefined;
}

function runLength(sample: number[], value: number, isAtEnd: boolean): number {
  const other = (isAtEnd ? sample.toReversed() : sample).findIndex((each) => each !== value);
  return other < 0 ? sample.length : other;
}

/** Without the input, k stands in: with no positions added, padding's keys are all the same. */
export function tokensOf(call: Call, source: TensorSource): number[][] {
  const reader = new CallReader(call, source);
  const [keys, dim] = call.tensors.k.shape.slice(-2);
  const mixer = Float64Array.from({ length: dim }, (_, at) => at + 1);
  const given = call.stored.tokens && reader.matrix('tokens', { sample: 0, head: 0 });
  return Array.from({ length: gridOf(call).samples }, (_, sample) => {
    if (given) return [...given.subarray(sample * keys, (sample + 1) * keys)];
    const k = reader.matrix('k', { sample, head: 0 });
    return Array.from({ length: keys }, (_, key) => dotRows(k, key, mixer, 0, dim));
  });
}
