import type { Floats, Head } from './attention';

/** Far enough under float32's maximum that adding a score to its minimum stays finite. */
const LARGEST_SCORE = 1e30;
const LARGEST_SUM = 1e37;

/** NaN if any value is. */
export function largestSize(values: Floats): number {
  let largest = 0;
  for (let i = 0; i < values.length; i++) largest = Math.max(largest, Math.abs(values[i]));
  return largest;
}

/**
 * Whether no step of a float32 replay can meet a NaN or an infinity. Drivers disagree about both,
 * so any other head belongs on the reference.
 */
export function staysInFloat32(head: Head): boolean {
  const [q, k, v] = [head.q, head.k, head.v].map((values) => Math.max(1, largestSize(values)));
  const gradOut = Math.max(1, head.gradOut ? largestSize(head.gradOut) : 0);
  const scale = Math.max(1, Math.abs(head.scale));
  const scoreGradient = 2 * gradOut * v * head.valueDim;
  return (
    q * k * head.headDim * scale < LARGEST_SCORE &&
    scoreGradient * Math.max(q, k) * scale * Math.max(head.queries, head.keys) < LARGEST_SUM &&
    (head.bias?.values.every((bias) => bias < LARGEST_SCORE) ?? true)
  );
}
