/** Arithmetic on the rows of row-major matrices. */
import type { Floats } from './attention';

export function dotRows(a: Floats, aRow: number, b: Floats, bRow: number, width: number): number {
  let sum = 0;
  for (let i = aRow * width, j = bRow * width, end = i + width; i < end; i++, j++) {
    sum += a[i] * b[j];
  }
  return sum;
}

/** A chain of fused multiply-adds. */
export function dotRowsInFloat32(
  a: Floats,
  aRow: number,
  b: Floats,
  bRow: number,
  width: number,
): number {
  let sum = 0;
  for (let i = aRow * width, j = bRow * width, end = i + width; i < end; i++, j++) {
    sum = Math.fround(sum + a[i] * b[j]);
  }
  return sum;
}

export function addRow(
  target: Float64Array,
  targetRow: number,
  source: Floats,
  sourceRow: number,
  width: number,
  factor: number,
): void {
  for (let i = targetRow * width, j = sourceRow * width, end = i + width; i < end; i++, j++) {
    target[i] += factor * source[j];
  }
}

export function selectRows(values: Floats, width: number, rows: number[]): Floats {
  const selected = values.slice(0, rows.length * width);
  rows.forEach((row, index) => {
    selected.set(values.subarray(row * width, (row + 1) * width), index * width);
  });
  return selected;
}
