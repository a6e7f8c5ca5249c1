/** q, k or v of a call, as one dense matrix for each query head of each sample. */
import type { Floats } from '../../model/matrix';

export interface Heads {
  samples: number;
  /** In one sample. */
  heads: number;
  rows: number;
  width: number;
  /** By sample, and then by head. */
  matrices: Floats[];
}

export function mapHeads(
  from: Heads,
  make: (matrix: Floats, sample: number, head: number) => Floats,
): Heads {
  const { heads } = from;
  const matrices = from.matrices.map((each, at) => make(each, Math.floor(at / heads), at % heads));
  return { ...from, matrices };
}

export function matrixAt({ matrices, heads }: Heads, sample: number, head: number): Floats {
  return matrices[sample * heads + head];
}

/** One head's matrix in each sample. */
export function headOf(all: Heads, head: number): Floats[] {
  return Array.from({ length: all.samples }, (_, sample) => matrixAt(all, sample, head));
}

export function rowsOf(all: Heads, start: number, end = all.rows): Heads {
  const part = mapHeads(all, (each) => each.subarray(start * all.width, end * all.width));
  return { ...part, rows: end - start };
}

export function joinRows(first: Heads, second: Heads): Heads {
  if (first.rows === 0) return second;
  const joined = mapHeads(first, (matrix, sample, head) => {
    const values = new Float32Array((first.rows + second.rows) * first.width);
    values.set(matrix);
    values.set(matrixAt(second, sample, head), matrix.length);
    return values;
  });
  return { ...joined, rows: first.rows + second.rows };
}

/** Head h, dimension d of the result is head `heads[h]`, dimension `dims[d]` of the input. */
export function reordered(all: Heads, heads: number[], dims: number[], factor = 1): Heads {
  return mapHeads(all, (_, sample, head) => {
    const source = matrixAt(all, sample, heads[head]);
    return source.map((__, at) => factor * source[at - (at % all.width) + dims[at % all.width]]);
  });
}

export function upTo(length: number): number[] {
  return Array.from({ length }, (_, at) => at);
}

export function isInOrder(order: number[]): boolean {
  return order.every((each, at) => each === at);
}

export function sumOfSquares(matrices: Floats[]): number {
  let sum = 0;
  for (const matrix of matrices) for (const value of matrix) sum += value * value;
  return sum;
}

/** The norm of the difference, over the larger norm. A NaN on one side only is infinitely far. */
export function errorOf(ours: Floats[], theirs: Floats[]): number {
  let [error, a, b] = [0, 0, 0];
  ours.forEach((matrix, head) => {
    const other = theirs[head];
    for (let at = 0; at < matrix.length; at++) {
      const difference = matrix[at] - other[at];
      if (Number.isFinite(difference)) {
        error += difference * difference;
        a += matrix[at] * matrix[at];
        b += other[at] * other[at];
      } else if (Number.isFinite(matrix[at]) || Number.isFinite(other[at])) error = Infinity;
    }
  });
  return Math.min(Math.sqrt(error / Math.max(a, b)) || 0, Number.MAX_VALUE);
}
