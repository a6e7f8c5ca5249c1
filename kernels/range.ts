import type { Floats, Head } from './attention';

/** Far enough under float32's maximum that adding a score to its minimum stays finite. */
const LARGEST_SCORE = 1e30;
const LARGEST_SUM = 1e37;
export const FLOAT32_MAX = 3.4028234663852886e38;

/** NaN if any value is. */
export function largestSize(values: Floats): number {
  let largest = 0;
  for (let i = 0, { length } = values; i < length; i++) {
    const size = Math.abs(values[i]);
    if (!(size <= largest)) {
      if (Number.isNaN(size)) return NaN;
      largest = size;
    }
  }
  return largest;
}

/** The largest size in each of a head's matrices. */
export type Sizes = Record<'q' | 'k' | 'v' | 'gradOut', number>;

/**
 * Whether no step of a float32 replay can meet a NaN or an infinity. Drivers disagree about both,
 * so any other head belongs on the reference. `isBiasInRange` covers the bias.
 */
export function staysInFloat32(head: Head, sizes: Sizes): boolean {
  const { queries, keys, softCap = 0, alibiSlope = 0, sink = 0 } = head;
  const [q, k, v, gradOut] = [sizes.q, sizes.k, sizes.v, sizes.gradOut].map((size) =>
    Math.max(1, size),
  );
  const scale = Math.max(1, Math.abs(head.scale));
  const kept = 1 / (1 - (head.dropout?.probability ?? 0));
  const scoreGradient = 2 * gradOut * v * head.valueDim * kept;
  const score = q * k * head.headDim * scale + Math.abs(alibiSlope) * (queries + keys);
  return (
    Math.max(score, sink, softCap, softCap && score / softCap) < LARGEST_SCORE &&
    scoreGradient * Math.max(q, k) * scale * Math.max(queries, keys) < LARGEST_SUM
  );
}

export function isBiasInRange(bias: Floats): boolean {
  for (let i = 0; i < bias.length; i++) {
    if (!(bias[i] < LARGEST_SCORE && (bias[i] >= -FLOAT32_MAX || bias[i] === -Infinity))) {
      return false;
    }
  }
  return true;
}
