/** The part of a buffer that is in view, and the shapes drawn in it. */
import { lengthsOf, type Packing } from '../../extension/model/packing';

export type Span = [start: number, end: number];

const FEWEST_UNITS = 8;

/** The buffers, and whatever reaches outside them. */
export function reachOf(packings: Packing[]): Span {
  let [low, high] = [0, 1];
  for (const { bufferSize, starts, sizes } of packings) {
    high = Math.max(high, bufferSize);
    starts.forEach((start, item) => {
      low = Math.min(low, start, start + sizes[item]);
      high = Math.max(high, start, start + sizes[item]);
    });
  }
  return [low, high];
}

export function around(centre: number, length: number, [low, high]: Span): Span {
  const size = Math.min(high - low, Math.max(FEWEST_UNITS, length));
  const start = Math.min(high - size, Math.max(low, centre - size / 2));
  return [start, start + size];
}

export function itemsIn({ starts, sizes }: Packing, [low, high]: Span): number[] {
  return [...starts.keys()].filter(
    (item) => sizes[item] > 0 && starts[item] < high && starts[item] + sizes[item] > low,
  );
}

/** The items that would cover an earlier one, and so are drawn in a second lane. */
export function displaced({ starts, sizes }: Packing, items: number[]): Set<number> {
  const below = new Set<number>();
  let end = -Infinity;
  for (const item of items.toSorted((a, b) => starts[a] - starts[b])) {
    if (starts[item] < end) below.add(item);
    else end = starts[item] + sizes[item];
  }
  return below;
}

/** A strided tensor's buffer counts elements, of which every row has as many. */
export function inRows(packing: Packing): { rows: Packing; unitsPerRow: number } {
  const lengths = lengthsOf(packing);
  const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
  const unitsPerRow = packing.lengths ? sum(packing.sizes) / sum(lengths) || 1 : 1;
  const toRows = (units: number): number => Math.round(units / unitsPerRow);
  const rows = {
    bufferSize: toRows(packing.bufferSize),
    starts: packing.starts.map(toRows),
    sizes: lengths,
  };
  return { rows: { ...packing, ...rows }, unitsPerRow };
}

/** One path for any number of boxes, none of them too thin to see. */
export function boxes(spans: Span[], y: number, height: number, least: number): string {
  return spans
    .map(([start, end]) => {
      const width = Math.max(least, end - start);
      return `M${((start + end - width) / 2).toFixed(2)} ${y}h${width.toFixed(2)}v${height}h${(-width).toFixed(2)}z`;
    })
    .join('');
}
