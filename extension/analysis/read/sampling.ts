import type { Head } from '../../../kernels/attention';

/** Up to `most` indices under `count`, the first and last among them. */
export function spread(count: number, most: number): number[] {
  const length = Math.min(count, Math.max(2, Math.floor(most)));
  return Array.from({ length }, (_, at) =>
    Math.round((at * (count - 1)) / Math.max(1, length - 1)),
  );
}

/** As many of a head's queries as can be modelled a few times over. */
export function affordableRows({ queries, keys, headDim, valueDim }: Head): number[] {
  return spread(queries, MODEL_WORK / (12 * keys * (headDim + valueDim)));
}

/** Multiply-adds that the reference does in about ten seconds. Past it, only rows are confirmed. */
export const REFERENCE_WORK_LIMIT = 4e9;

/** Multiply-adds for one replay with a backend's rounding: about half a second. */
export const MODEL_WORK = 1e8;

/** Multiply-adds for trying the known mistakes on one group of heads, and for proving the one found. */
export const MISTAKES_WORK = 20 * MODEL_WORK;
