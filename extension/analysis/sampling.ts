import type { Head } from '../../kernels/attention';
import { MODEL_WORK } from './compare';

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
