/** Solves for where each of B's projected values lies in A: in which tensor, head and dimension. */
import type { Floats } from '../../model/matrix';
import {
  errorOf,
  headOf,
  type Heads,
  isInOrder,
  matrixAt,
  reordered,
  sumOfSquares,
  upTo,
} from './heads';

/** B's head h and dimension d are A's `heads[h]` and `dims[d]`, times `factor`. */
export interface Order {
  heads: number[];
  dims: number[];
  factor: number;
  /** What is left of the difference. */
  error: number;
}

/** Values of a column that are compared before all of them are. */
const ROWS_SAMPLED = 64;
export const AXES = ['sample', 'position', 'head', 'dimension'] as const;

export function orderOf(a: Heads, b: Heads, tolerance: number): Order | undefined {
  const ratio = Math.sqrt(sumOfSquares(b.matrices) / sumOfSquares(a.matrices));
  const factors = Math.abs(ratio - 1) > tolerance / 10 ? [1, ratio] : [1];
  const inOrder = (dims: number[], factor: number): Order | undefined => {
    const ours = reordered(a, upTo(a.heads), dims, factor);
    const heads: number[] = [];
    for (let head = 0; head < b.heads; head++) {
      const isLike = (other: number): boolean =>
        errorOf(headOf(ours, other), headOf(b, head)) <= tolerance;
      const found = [head, ...upTo(a.heads)].find(isLike);
      if (found === undefined) return undefined;
      heads.push(found);
    }
    return {
      heads,
      dims,
      factor,
      error: errorOf(reordered(a, heads, dims, factor).matrices, b.matrices),
    };
  };
  for (const factor of factors) {
    const found = inOrder(upTo(a.width), factor);
    if (found) return found;
  }
  for (const factor of factors) {
    for (let head = 0; head < a.heads; head++) {
      const dims = columnsAmong(columnsOf(b, [0], 1 / factor), columnsOf(a, [head]), tolerance);
      const found = dims && !isInOrder(dims) && inOrder(dims, factor);
      if (found) return found;
    }
  }
  return undefined;
}

/** The first head of each group that has the same values. */
export function distinctHeads(all: Heads): number[] {
  return upTo(all.heads).filter((head) => firstAlike(all, head) === head);
}

export function firstAlike(all: Heads, head: number): number {
  const own = matrixAt(all, 0, head);
  return upTo(head + 1).findIndex((other) =>
    matrixAt(all, 0, other).every((value, at) => Object.is(value, own[at])),
  );
}

/** For each of B's columns, its index among A's. Undefined if one is not there. */
export function columnsAmong(
  wanted: Floats[],
  all: Floats[],
  tolerance: number,
): number[] | undefined {
  const typical = sumOfSquares(wanted) / wanted.length;
  const found: number[] = [];
  for (const column of wanted) {
    let [best, least] = [-1, tolerance ** 2 * 4 * Math.max(typical, sumOfSquares([column]))];
    all.forEach((other, index) => {
      let distance = 0;
      for (let at = 0; at < column.length && distance < least; at++)
        distance += (column[at] - other[at]) ** 2;
      if (distance < least) [best, least] = [index, distance];
    });
    if (best < 0) return undefined;
    found.push(best);
  }
  return found;
}

/** By head, and then by dimension. Each has the first rows of the first sample. */
export function columnsOf(all: Heads, heads: number[], factor = 1): Floats[] {
  const length = Math.min(all.rows, ROWS_SAMPLED);
  return heads.flatMap((head) => {
    const matrix = matrixAt(all, 0, head);
    return upTo(all.width).map((dim) =>
      Float32Array.from({ length }, (_, row) => factor * matrix[row * all.width + dim]),
    );
  });
}

/** Two orders of `AXES` in which A and B have the same values, as after a view with no transpose. */
export function axisOrdersOf(
  a: Heads,
  b: Heads,
  tolerance: number,
): [number[], number[]] | undefined {
  const heads = [distinctHeads(a), distinctHeads(b)];
  if (heads[0].length !== heads[1].length) return undefined;
  for (const ours of [
    [0, 1, 2, 3],
    [1, 0, 2, 3],
  ]) {
    const values = flattened(a, heads[0], ours);
    const theirs = permutationsOf(upTo(AXES.length)).find(
      (order) => errorOf([values], [flattened(b, heads[1], order)]) <= tolerance,
    );
    if (theirs) return [ours, theirs];
  }
  return undefined;
}

function flattened(all: Heads, heads: number[], order: number[]): Floats {
  const sizes = [all.samples, all.rows, heads.length, all.width];
  const strides = sizes.map((_, axis) =>
    order.slice(order.indexOf(axis) + 1).reduce((product, each) => product * sizes[each], 1),
  );
  const values = new Float32Array(sizes.reduce((product, size) => product * size));
  for (let sample = 0; sample < all.samples; sample++) {
    heads.forEach((head, place) => {
      const start = sample * strides[0] + place * strides[2];
      matrixAt(all, sample, head).forEach((value, at) => {
        values[start + Math.floor(at / all.width) * strides[1] + (at % all.width) * strides[3]] =
          value;
      });
    });
  }
  return values;
}

function permutationsOf(items: number[]): number[][] {
  if (items.length < 2) return [items];
  return items.flatMap((first) =>
    permutationsOf(items.filter((each) => each !== first)).map((rest) => [first, ...rest]),
  );
}
