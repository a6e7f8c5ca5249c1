import type { DifferencePicture } from '../../extension/protocol/comparison';
import { type Matrix, unpackFloats } from '../heatmap/cells';

/** The heatmap's three layers hold A, B and A - B. What is NaN or Inf alike in both is no difference. */
export function matrixOf({ rows, columns, values }: DifferencePicture): Matrix {
  const [a, b] = values.map(unpackFloats);
  const error = a.map((value, at) => (Object.is(value, b[at]) ? 0 : value - b[at]));
  return { rows, columns, layers: { measured: a, replayed: b, error } };
}
