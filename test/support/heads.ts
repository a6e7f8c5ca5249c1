import { difference, normOf } from '../../extension/model/matrix';
import type { Form, Head, Replay } from '../../kernels/attention';

export const RESULTS = ['out', 'dq', 'dk', 'dv'] as const;

export function seededRandom(seed: number): () => number {
  let state = seed * 7919 + 1;
  return () => (state = (state * 48271) % 2147483647) / 2147483647;
}

export interface HeadShape extends Partial<Form> {
  queries: number;
  keys: number;
  headDim: number;
  valueDim?: number;
  scale?: number;
  /** Of q's and k's values. */
  size?: number;
  /** `holes` hides keys with -Infinity, and whole rows too; `padding` is one row for all queries. */
  mask?: 'none' | 'bias' | 'holes' | 'padding' | 'lowest';
  biasGradient?: boolean;
  alibiSlope?: number;
  sink?: number;
  blockSize?: [number, number];
  dropout?: number;
  seed?: number;
}

export function randomHead({
  queries,
  keys,
  headDim,
  valueDim = headDim,
  causal = false,
  scale = 1 / Math.sqrt(headDim),
  size = 2,
  mask = 'none',
  biasGradient: wantsGradient,
  blockSize,
  dropout,
  seed = 1,
  ...form
}: HeadShape): Head {
  const random = seededRandom(seed);
  const values = (count: number, size = 2) =>
    Float32Array.from({ length: count }, () => size * (2 * random() - 1));
  const coins = (count: number, zeros: number) =>
    Uint8Array.from({ length: count }, () => Number(random() >= zeros));
  const hide = (rows: number, fill: number) =>
    values(rows * keys).map((value, at) =>
      random() < 0.4 || (rows > 1 && Math.floor(at / keys) % 5 === 3) ? fill : value,
    );
  const biases = {
    none: () => undefined,
    bias: () => ({ values: values(queries * keys), rowStride: keys }),
    holes: () => ({ values: hide(queries, -Infinity), rowStride: keys }),
    lowest: () => ({ values: hide(queries, Math.fround(-3.4028234e38)), rowStride: keys }),
    padding: () => ({ values: hide(1, -Infinity), rowStride: 0 }),
  };
  const head: Head = {
    queries,
    keys,
    headDim,
    valueDim,
    causal,
    scale,
    ...form,
    q: values(queries * headDim, size),
    k: values(keys * headDim, size),
    v: values(keys * valueDim),
    gradOut: values(queries * valueDim),
    bias: biases[mask](),
  };
  if (head.bias) head.bias.wantsGradient = wantsGradient;
  if (dropout) head.dropout = { probability: dropout, keep: coins(queries * keys, dropout) };
  if (blockSize) {
    const count = Math.ceil(queries / blockSize[0]) * Math.ceil(keys / blockSize[1]);
    head.blocks = { queries: blockSize[0], keys: blockSize[1], visible: coins(count, 0.5) };
  }
  return head;
}

export type Results = Record<string, ArrayLike<number>>;

export function resultsOf({ out, gradients }: Replay) {
  const { dbias, ...others } = gradients!;
  return { out, ...others, ...(dbias && { dbias }) };
}

export function distance(a: ArrayLike<number>, b: ArrayLike<number>): number {
  return a?.length === b.length
    ? normOf(difference(Float64Array.from(a), Float64Array.from(b)))
    : NaN;
}

/** Relative, except where the true values are all but zero. NaN if anything is. */
export function worstError(actual: Results, exact: Results): number {
  return Math.max(
    ...Object.keys(exact).map(
      (name) =>
        distance(actual[name], exact[name]) / Math.max(1, normOf(Float64Array.from(exact[name]))),
    ),
  );
}
