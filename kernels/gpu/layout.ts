/** Where a batch's heads lie in its `inputs` and `results`. Matrices stay dense and row-major. */
import type { Floats, Head, Range } from '../attention';
import { lengthOf } from './tiling';

export const ROLES = ['q', 'k', 'v', 'gradOut'] as const;
export type Role = (typeof ROLES)[number];

/** A head, and which of its queries are to be computed. */
export interface Job {
  head: Head;
  queries: Range;
}

export interface Matrix {
  /** Its own rows only, for the queries. */
  values: Floats | undefined;
  width: number;
  /** Where it starts in `inputs`, and where dQ, dK, dV or the output starts in `results`. */
  input: number;
  result: number;
  /** Where `results` has its largest size. */
  largest: number;
}

export interface Placed extends Job, Record<Role, Matrix> {
  /** Where `results` has the queries' maxima, then their sums, then their deltas. */
  softmax: number;
}

export interface Layout {
  placed: Placed[];
  /** The buffers' lengths, in floats. */
  inputs: number;
  results: number;
  /** `results` starts with this many of the matrices' largest sizes. */
  sizes: number;
}

export function layoutOf(jobs: Job[]): Layout {
  const sizes = ROLES.length * jobs.length;
  let [inputs, results, largest] = [0, sizes, 0];
  const place = (
    all: Floats | undefined,
    rows: Range,
    width: number,
    hasResult: boolean,
  ): Matrix => {
    const values = all?.subarray(rows.start * width, rows.end * width);
    const matrix = { values, width, input: inputs, result: results, largest: largest++ };
    if (values) inputs += lengthOf(rows) * width;
    if (hasResult) results += lengthOf(rows) * width;
    return matrix;
  };
  const placed = jobs.map(({ head, queries }): Placed => {
    const [keys, hasGradients] = [{ start: 0, end: head.keys }, Boolean(head.gradOut)];
    const softmax = results;
    results += 3 * lengthOf(queries);
    return {
      head,
      queries,
      softmax,
      q: place(head.q, queries, head.headDim, hasGradients),
      k: place(head.k, keys, head.headDim, hasGradients),
      v: place(head.v, keys, head.valueDim, hasGradients),
      gradOut: place(head.gradOut, queries, head.valueDim, true),
    };
  });
  return { placed, inputs, results, sizes };
}

/** No less than a job takes of either buffer. */
export function floatsOf({ head, queries }: Job): number {
  const rows = lengthOf(queries);
  return (rows + head.keys) * (head.headDim + head.valueDim) + 3 * rows + ROLES.length;
}
