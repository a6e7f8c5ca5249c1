/** How far apart one tensor is in two runs, from its values or, failing those, its norms. */
import type { Floats } from '../model/matrix';
import { ERROR_FLOOR, type FloatDtype } from '../model/precision';
import type { Both, ComparedTensor, Difference } from '../protocol/comparison';
import type { AlignedCalls } from './aligned';
import { rmsOf, typicalNoise } from './norms';

/**
 * Rows are checked too, since one barely changes a head's norm. A row gets this many times the
 * tolerance.
 */
const ROW_ALLOWANCE = 8;

export interface Distance {
  /** Over the places where both are finite. */
  relative: number;
  /** The larger of the two norms. */
  size: number;
  inRow: number;
  row: number;
  /** The first row where one has a NaN or Inf that the other has not. */
  nonfiniteRow?: number;
}

/** A difference, with two fields that the report leaves out. */
export interface Mismatch extends Difference {
  /** The index of its head, counted across all samples. */
  flat?: number;
  /** The two replays differ about as much, so the calls' inputs or arguments cause it. */
  isInReplays?: boolean;
}

export function distanceOf([a, b]: Both<Floats>, columns: number): Distance {
  const rows = a.length / columns;
  const [errors, sizes] = [new Float64Array(rows), new Float64Array(rows)];
  const total = { error: 0, a: 0, b: 0 };
  let nonfiniteRow: number | undefined;
  for (let row = 0; row < rows; row++) {
    let [ours, theirs] = [0, 0];
    for (let at = row * columns; at < (row + 1) * columns; at++) {
      const isFinite = Number.isFinite(a[at]);
      if (isFinite !== Number.isFinite(b[at])) nonfiniteRow ??= row;
      else if (isFinite) {
        errors[row] += (a[at] - b[at]) ** 2;
        ours += a[at] ** 2;
        theirs += b[at] ** 2;
      }
    }
    sizes[row] = Math.max(ours, theirs);
    total.error += errors[row];
    total.a += ours;
    total.b += theirs;
  }
  const squared = Math.max(total.a, total.b);
  const byRow = errors.map((error, row) => ratio(error, Math.max(sizes[row], squared / rows)));
  const row = byRow.reduce((worst, each, at) => (each > byRow[worst] ? at : worst), 0);
  return {
    relative: Math.sqrt(ratio(total.error, squared)),
    size: Math.sqrt(squared),
    inRow: Math.sqrt(byRow[row]),
    row,
    nonfiniteRow,
  };
}

function ratio(part: number, whole: number): number {
  return part / whole || 0;
}

/** Above 1, it is more than rounding. */
export function excessOf({ kind, relative = 0, inRow = 0, rounding = 0 }: Difference): number {
  return kind === 'size' ? Math.max(relative, inRow / ROW_ALLOWANCE) / rounding : Number.MAX_VALUE;
}

export function worstFirst(mismatches: Mismatch[]): Mismatch[] {
  return mismatches.toSorted((a, b) => excessOf(b) - excessOf(a));
}

export function mismatchesByHead(
  pair: AlignedCalls,
  tensor: ComparedTensor,
  dtype: FloatDtype,
): Mismatch[] {
  const { first, count } = pair.heads;
  const columns = pair.calls[0].tensors[tensor]?.shape.at(-1) ?? 1;
  // Use the sample and head numbers of the run that has a head axis.
  const [{ grid }] = pair.sides.toSorted((a, b) => b.grid.heads - a.grid.heads);
  return Array.from({ length: count }, (_, at): Mismatch => {
    const flat = first + at;
    const { relative, inRow, row, nonfiniteRow } = distanceOf(pair.matrices(tensor, flat), columns);
    const where = { tensor, from: 'values', flat, ...grid.fromFlat(flat) } as const;
    return nonfiniteRow === undefined
      ? { ...where, kind: 'size', row, relative, inRow, rounding: ERROR_FLOOR[dtype] }
      : { ...where, kind: 'nonfinite', row: nonfiniteRow };
  });
}

/** Undefined where both have NaN or Inf, and so no norm. */
export function mismatchInNorms(
  pair: AlignedCalls,
  tensor: ComparedTensor,
  dtype: FloatDtype,
): Mismatch | undefined {
  const facts = pair.factsOf(tensor);
  if (!facts) return undefined;
  const withNan = facts.filter(({ nonfinite }) => nonfinite).length;
  if (withNan > 0) return withNan === 1 ? { tensor, from: 'norms', kind: 'nonfinite' } : undefined;
  const factors = pair.factorsOf(tensor);
  const [a, b] = facts.map((each, side) => rmsOf(each) * factors[side]);
  return {
    tensor,
    from: 'norms',
    kind: 'size',
    relative: ratio(Math.abs(a - b), Math.max(a, b)),
    rounding: ERROR_FLOOR[dtype] + noiseInNorms(pair, tensor, dtype),
  };
}

/** The rounding noise of both runs, relative to the tensor's norm. */
export function noiseInNorms(
  pair: AlignedCalls,
  tensor: ComparedTensor,
  dtype: FloatDtype,
): number {
  const factors = pair.factorsOf(tensor);
  const [a, b] = pair.calls.map((call, side) => typicalNoise(call, tensor, dtype) * factors[side]);
  const sizes = pair.calls.map(({ tensors }, side) => (tensors[tensor]?.norm ?? 0) * factors[side]);
  return ratio(a + b, Math.max(...sizes, a + b));
}
