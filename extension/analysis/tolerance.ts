/** How much error is rounding, and how much is a fault. */
import type { Head, Replay } from '../../kernels/attention';
import { indexOfWorst, rowNorms } from '../model/matrix';
import { type FloatDtype, PRECISION } from '../model/precision';
import type { ResultRole } from './specimen';

/** A smaller relative error is never a fault, however it compares with a plain implementation's. */
export const ERROR_FLOOR: Record<FloatDtype, number> = {
  float64: 1e-3,
  float32: 1e-3,
  float16: 1e-2,
  bfloat16: 5e-2,
};

/** A fault's error is at least this many times a plain implementation's. */
export const PLAIN_ERROR_RATIO = 8;

/** The relative rounding of one value or sum. Never under float32's, in which the GPU replays. */
export function roundingOf(dtype: FloatDtype, terms: number): number {
  return PRECISION[dtype].epsilon + PRECISION.float32.epsilon * (1 + Math.sqrt(terms));
}

/**
 * The norm of the error that a correct kernel leaves in each result, from the size of its terms
 * before they cancel. In a one-hot row the true dQ is zero, so any noise is a huge relative error.
 */
export function roundingNoise(
  head: Head,
  replay: Replay,
  dtype: FloatDtype,
): Record<ResultRole, number> {
  const { queries, keys, headDim, valueDim } = head;
  const rounding = roundingOf(dtype, valueDim) / (1 - (head.dropout?.probability ?? 0));
  const scale = Math.abs(head.scale);
  const [qNorms, kNorms] = [rowNorms(head.q, headDim), rowNorms(head.k, headDim)];
  const [vNorms, outNorms] = [rowNorms(head.v, valueDim), rowNorms(replay.out, valueDim)];
  const gradNorms = head.gradOut ? rowNorms(head.gradOut, valueDim) : new Float64Array(queries);
  const [largestQ, largestK, largestV] = [qNorms, kNorms, vNorms].map(
    (norms) => norms[indexOfWorst(norms)],
  );

  const squares = { out: 0, dq: 0, dk: 0, dv: 0, dbias: 0 };
  let topWeights = 0;
  for (let row = 0; row < queries; row++) {
    const topWeight = replay.rowSum[row] > 0 ? 1 / replay.rowSum[row] : 0;
    const outTerms = largestV * Math.sqrt(topWeight) + outNorms[row];
    const scoreGradientTerms = (gradNorms[row] * outTerms) / Math.sqrt(valueDim);
    topWeights += topWeight;
    squares.out += outTerms ** 2;
    squares.dq += (scale * scoreGradientTerms * largestK) ** 2;
    squares.dk += (scale * scoreGradientTerms * qNorms[row]) ** 2;
    squares.dbias += scoreGradientTerms ** 2;
    squares.dv += topWeight * gradNorms[row] ** 2;
  }
  // Rows that favour one key can all err the same way, and then add up in its dK.
  squares.dk *= Math.max(1, topWeights);
  if (head.bias?.rowStride === 0) squares.dbias *= Math.max(1, topWeights);

  const { tiny } = PRECISION[dtype === 'float64' ? 'float32' : dtype];
  const elements = Math.max(queries, keys) * Math.max(headDim, valueDim);
  const underflow = (factor: number): number =>
    tiny * (Math.sqrt(elements) + factor * Math.sqrt(queries * keys));
  return {
    out: rounding * Math.sqrt(squares.out) + underflow(0),
    dq: rounding * Math.sqrt(squares.dq) + underflow(Math.max(1, scale) * largestK),
    dk: rounding * Math.sqrt(squares.dk) + underflow(Math.max(1, scale) * largestQ),
    dv: rounding * Math.sqrt(squares.dv) + underflow(0),
    dbias: rounding * Math.sqrt(squares.dbias) + underflow(1),
  };
}
