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
  /** Two sums of the errors, with fixed signs. Another run with the same results has the same. */
  checksums: number[];
}

/** A row or column with less than this share of the worst one's error counts as right. */
const SHARE_OF_WORST = 0.02;

export function spreadOf(parts: { measure: Measure; index: HeadIndex }[]): Spread {
  const rank = ({ measure }: (typeof parts)[number]): number => severityOf(measure.distance);
  const { measure, index } = parts.reduce((most, each) => (rank(each) > rank(most) ? each : most));
  const isWrongRow: boolean[] = [];
  let firstColumn = Infinity;
  const checksums = [0, 0];
  for (const { measured, replayed, columns, allowed } of parts.map((each) => each.measure)) {
    const errors = difference(measured, replayed);
    const byColumn = new Float64Array(columns);
    errors.forEach((error, at) => {
      byColumn[at % columns] += error ** 2;
      checksums[at % 2] += at % 3 ? error : -error;
    });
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
    checksums,
  };
}

function wrongAmong(norms: Float64Array, allowed: number): boolean[] {
  if (!norms.every(Number.isFinite)) return [...norms].map((norm) => !Number.isFinite(norm));
  const least = Math.max(allowed / Math.sqrt(norms.length), SHARE_OF_WORST * Math.max(...norms));
  return [...norms].map((norm) => norm > least);
}
