import type { Head, Replay } from '../../kernels/attention';
import { difference, normOf } from '../../extension/model/matrix';

export const RESULTS = ['out', 'dq', 'dk', 'dv'] as const;

function seededRandom(seed: number): () => number {
  let state = seed * 7919 + 1;
  return () => (state = (state * 48271) % 2147483647) / 2147483647;
}

export interface HeadShape {
  queries: number;
  keys: number;
  headDim: number;
  valueDim?: number;
  causal?: boolean;
  /** `holes` hides keys with -Infinity, and whole rows too; `padding` is one row for all queries. */
  mask?: 'none' | 'bias' | 'holes' | 'padding' | 'lowest';
  seed?: number;
}

export function randomHead({
  queries,
  keys,
  headDim,
  valueDim = headDim,
  causal = false,
  mask = 'none',
  seed = 1,
}: HeadShape): Head {
  const random = seededRandom(seed);
  const values = (count: number, size = 2) =>
    Float32Array.from({ length: count }, () => size * (2 * random() - 1));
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
  return {
    ...{ queries, keys, headDim, valueDim, causal, scale: 1 / Math.sqrt(headDim) },
    q: values(queries * headDim),
    k: values(keys * headDim),
    v: values(keys * valueDim),
    gradOut: values(queries * valueDim),
    bias: biases[mask](),
  };
}

export function resultsOf({ out, gradients }: Replay) {
  return { out, ...gradients! };
}

/** Relative, except where the true values are all but zero. NaN if anything is. */
export function worstError(
  actual: Record<string, ArrayLike<number>>,
  exact: Record<string, ArrayLike<number>>,
): number {
  return Math.max(
    ...RESULTS.map((name) => {
      const [a, b] = [Float64Array.from(actual[name]), Float64Array.from(exact[name])];
      return a.length === b.length ? normOf(difference(a, b)) / Math.max(1, normOf(b)) : NaN;
    }),
  );
}
