/** The shape of what one head's mask leaves visible. */
import type { Range } from '../../../../kernels/attention';
import type { Floats } from '../../../model/matrix';

/** From the first such key of a row to one past the last, and how many there are. */
export interface Run extends Range {
  count: number;
}

export interface RowPattern extends Run {
  row: number;
}

export interface Pattern extends Range {
  rows: RowPattern[];
  /** The rows that see something. `start` and `end` span what any of them sees. */
  live: RowPattern[];
  /** 1 for each key that one of the rows sees. */
  seen: Uint8Array;
  /** Equal for equal patterns. */
  signature: number;
}

export function runOf(range: Range, has: (key: number) => boolean): Run {
  const run = { start: 0, end: 0, count: 0 };
  for (let key = range.start; key < range.end; key++) {
    if (!has(key)) continue;
    if (run.count++ === 0) run.start = key;
    run.end = key + 1;
  }
  return run;
}

export function isUnbroken({ start, end, count }: Run): boolean {
  return count === end - start;
}

export function patternOf(
  sampled: number[],
  valuesOf: (row: number) => Floats,
  isVisible: (value: number) => boolean,
): Pattern {
  let signature = 0;
  const seen = new Uint8Array(valuesOf(sampled[0]).length);
  const rows = sampled.map((row) => {
    const values = valuesOf(row);
    values.forEach((value, key) => {
      seen[key] |= Number(isVisible(value));
      signature = (Math.imul(signature, 31) + (isVisible(value) ? 1 : 2)) | 0;
    });
    return { row, ...runOf({ start: 0, end: values.length }, (key) => isVisible(values[key])) };
  });
  const live = rows.filter(({ count }) => count > 0);
  const start = live.reduce((least, run) => Math.min(least, run.start), live.at(0)?.start ?? 0);
  const end = live.reduce((most, run) => Math.max(most, run.end), 0);
  return { rows, live, start, end, seen, signature };
}

export function vary(ranges: Range[]): boolean {
  return ranges.some(({ start, end }) => start !== ranges[0].start || end !== ranges[0].end);
}

/** The c for which each query sees up to key `row + c` and no further, if there is one. */
export function diagonalOf({ live, end }: Pattern): number | undefined {
  const offset = live.length > 0 ? live[0].end - 1 - live[0].row : 0;
  const fits = live.every((run) => run.end === Math.min(end, run.row + offset + 1));
  return fits && live.length > 1 && live[0].end < end ? offset : undefined;
}
