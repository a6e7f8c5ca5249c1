/** Which part of a wrong result is wrong. */
import type { Measure } from '../analysis/replay/compare';
import type { HeadIndex } from '../model/heads';
import { difference, rowNorms, severityOf } from '../model/matrix';

export interface Spread {
  worst: HeadIndex;
  /** In the worst head: the norms of the error and of the true values. */
  distance: number;
  size: number;
  isNonfinite: boolean;
  heads: HeadIndex[];
  /** Runs of rows, as [first, last], that are wrong in any head. */
  rows: [number, number][];
  firstColumn: number;
}

/** A row or column with less than this share of the worst one's error counts as right. */
const SHARE_OF_WORST = 0.02;

export function spreadOf(parts: { measure: Measure; index: HeadIndex }[]): Spread {
  const rank = ({ measure }: (typeof parts)[number]): number => severityOf(measure.distance);
  const { measure, index } = parts.reduce((most, each) => (rank(each) > rank(most) ? each : most));
  const isWrongRow: boolean[] = [];
  let firstColumn = Infinity;
  for (const { measured, replayed, columns, allowed } of parts.map((each) => each.measure)) {
    const errors = difference(measured, replayed);
    const byColumn = new Float64Array(columns);
    errors.forEach((error, at) => (byColumn[at % columns] += error ** 2));
    wrongAmong(rowNorms(errors, columns), allowed).forEach((is, row) => (isWrongRow[row] ||= is));
    const column = wrongAmong(byColumn.map(Math.sqrt), allowed).indexOf(true);
    firstColumn = Math.min(firstColumn, Math.max(0, column));
  }
  const rows: Spread['rows'] = [];
  isWrongRow.forEach((isWrong, row) => {
    const last = rows.at(-1);
    if (isWrong && last?.[1] === row - 1) last[1] = row;
    else if (isWrong) rows.push([row, row]);
  });
  return {
    worst: index,
    distance: measure.distance,
    size: measure.size,
    isNonfinite: measure.state === 'nonfinite',
    heads: parts.map((each) => each.index),
    rows,
    firstColumn,
  };
}

function wrongAmong(norms: Float64Array, allowed: number): boolean[] {
  const worst = Math.max(0, ...norms.filter(Number.isFinite));
  // Beside NaN, the limit itself is NaN.
  const least = Number.isFinite(allowed) ? allowed / Math.sqrt(norms.length) : Infinity;
  return [...norms].map(
    (norm) => !Number.isFinite(norm) || norm > Math.max(least, SHARE_OF_WORST * worst),
  );
}
