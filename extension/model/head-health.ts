/** Each head's measurements by step, and the map and the history that are drawn from them. */

export const HEAD_MEASURES = ['score', 'entropy', 'first', 'dq', 'dk', 'dv'] as const;

export type HeadMeasure = (typeof HEAD_MEASURES)[number];

/** One site in one step. Null is NaN or Inf. Grouped heads have one dK and dV for each group. */
export type HeadReading = { step: number } & Partial<Record<HeadMeasure, (number | null)[]>>;

export interface MapRow {
  /** A row shows its site's latest reading, which may be of an earlier step. */
  step: number;
  /** By head. Undefined where nothing was measured. */
  values: (number | null | undefined)[];
}

export interface MapFrame {
  /** All that have a reading. */
  steps: number[];
  step: number;
  /** By site. Null where it has no reading so far. */
  rows: (MapRow | null)[];
  /** The least positive value and the largest, over all sites, heads and steps. */
  range: [number, number];
}

/** Values of one head. */
export type HeadPoint = { step: number } & Partial<Record<HeadMeasure, number | null>>;

/** A head is an outlier if it is this many times the median head, or that far below. */
export const OUTLIER_RATIO = 10;
const FEWEST_FOR_OUTLIERS = 4;

function headCountOf(reading: HeadReading): number {
  return Math.max(...HEAD_MEASURES.map((measure) => reading[measure]?.length ?? 0));
}

function byHead(reading: HeadReading, measure: HeadMeasure): (number | null)[] {
  const [values = [], length] = [reading[measure], headCountOf(reading)];
  if (values.length === length || values.length === 0) return values;
  return Array.from({ length }, (_, head) => values[Math.floor((head * values.length) / length)]);
}

/** The slider asks for the range of all steps at each of its moves. */
const ranges = new WeakMap<(number | null)[], MapFrame['range']>();

function rangeOf(values: (number | null)[]): MapFrame['range'] {
  let range = ranges.get(values);
  if (!range) {
    range = [Infinity, 0];
    for (const value of values)
      if (value) range = [Math.min(range[0], value), Math.max(range[1], value)];
    ranges.set(values, range);
  }
  return range;
}

/** `sites` has each site's readings in order of step. With no `step`, it is the latest. */
export function frameOf(sites: HeadReading[][], measure: HeadMeasure, step = Infinity): MapFrame {
  const steps = new Set<number>();
  let [least, largest] = [Infinity, 0];
  const rows = sites.map((readings) => {
    let latest: HeadReading | undefined;
    for (const reading of readings) {
      const values = reading[measure];
      if (!values) continue;
      steps.add(reading.step);
      if (reading.step <= step) latest = reading;
      const range = rangeOf(values);
      least = Math.min(least, range[0]);
      largest = Math.max(largest, range[1]);
    }
    return latest ? { step: latest.step, values: byHead(latest, measure) } : null;
  });
  return frameAt([...steps], step, rows, [Math.min(least, largest), largest]);
}

export function frameAt(
  steps: number[],
  wanted: number,
  rows: MapFrame['rows'],
  range: MapFrame['range'],
): MapFrame {
  const sorted = steps.toSorted((a, b) => a - b);
  const step = sorted.findLast((each) => each <= wanted) ?? (wanted < Infinity ? wanted : 0);
  return { steps: sorted, step, rows, range };
}

export function historyOfHead(readings: HeadReading[], head: number): HeadPoint[] {
  return readings.map((reading) => ({
    step: reading.step,
    ...Object.fromEntries(HEAD_MEASURES.map((each) => [each, byHead(reading, each).at(head)])),
  }));
}

export function medianOf(values: (number | null | undefined)[]): number | undefined {
  const sorted = Float64Array.from(values.filter((each) => typeof each === 'number')).sort();
  return sorted.length > 0 ? sorted[(sorted.length - 1) >> 1] : undefined;
}

/** Small scores and errors, and a high entropy, are no cause for concern. */
export function outlierTest(
  values: (number | null | undefined)[],
  side: 'above' | 'below' | 'both' | 'neither',
): (value: number) => boolean {
  const median = values.length >= FEWEST_FOR_OUTLIERS ? medianOf(values) : undefined;
  if (!median || side === 'neither') return () => false;
  return (value) =>
    (side !== 'below' && value > median * OUTLIER_RATIO) ||
    (side !== 'above' && value < median / OUTLIER_RATIO);
}
