/** From a gradient and its replay to the cells that are drawn. */
import { difference, severityOf } from '../../extension/model/matrix';
import type { GradientPicture, PackedFloats } from '../../extension/protocol/heatmap';

export type Layer = 'measured' | 'replayed' | 'error';

export interface Matrix {
  rows: number;
  columns: number;
  layers: Partial<Record<Layer, Float64Array | undefined>>;
}

export function unpackBytes(base64: string): Uint8Array<ArrayBuffer> {
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
}

export function unpackFloats(packed: PackedFloats): Float64Array {
  return new Float64Array(unpackBytes(packed).buffer);
}

export function packFloats(values: Float64Array): PackedFloats {
  return btoa(
    Array.from(new Uint8Array(values.buffer), (byte) => String.fromCharCode(byte)).join(''),
  );
}

export function unpack(picture: GradientPicture, isComparable = true): Matrix {
  const [measured, replayed] = [picture.measured, picture.replayed].map((packed) =>
    packed === undefined ? undefined : unpackFloats(packed),
  );
  const error = isComparable && measured && replayed ? difference(measured, replayed) : undefined;
  return { rows: picture.rows, columns: picture.columns, layers: { measured, replayed, error } };
}

export interface Grid {
  rows: number;
  columns: number;
  /** For each cell, the index of the value that it shows. */
  sources: Int32Array;
}

/** Whole rows and columns of a matrix. */
export interface Window {
  top: number;
  left: number;
  rows: number;
  columns: number;
}

/**
 * With more values than pixels, a cell shows its NaN or its largest value, so one NaN stays
 * visible.
 */
export function pool(
  values: Float64Array,
  matrix: Pick<Matrix, 'rows' | 'columns'>,
  maxRows: number,
  maxColumns: number,
  window: Window = { top: 0, left: 0, ...matrix },
): Grid {
  const rows = Math.max(1, Math.min(window.rows, maxRows));
  const columns = Math.max(1, Math.min(window.columns, maxColumns));
  const sources = new Int32Array(rows * columns).fill(-1);
  for (let row = 0; row < window.rows; row++) {
    const firstCell = Math.floor((row * rows) / window.rows) * columns;
    for (let column = 0; column < window.columns; column++) {
      const index = (window.top + row) * matrix.columns + window.left + column;
      const cell = firstCell + Math.floor((column * columns) / window.columns);
      if (sources[cell] < 0 || severityOf(values[index]) > severityOf(values[sources[cell]]))
        sources[cell] = index;
    }
  }
  return { rows, columns, sources };
}

export interface ValueSummary {
  /** The size of the largest finite value. */
  largest: number;
  nan: number;
  inf: number;
}

export function summarise(values: Float64Array): ValueSummary {
  const summary = { largest: 0, nan: 0, inf: 0 };
  for (const value of values) {
    if (Number.isFinite(value)) summary.largest = Math.max(summary.largest, Math.abs(value));
    else summary[Number.isNaN(value) ? 'nan' : 'inf']++;
  }
  return summary;
}

/** The shortest digits that identify the value in its own precision. */
export function exactly(value: number): string {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? 'NaN' : `${value > 0 ? '+' : '-'}Inf`;
  const isFloat32 = Math.fround(value) === value;
  const shortened = Array.from({ length: 9 }, (_, digits) => Number(value.toPrecision(digits + 1)));
  const shortest =
    (isFloat32 && shortened.find((candidate) => Math.fround(candidate) === value)) || value;
  const size = Math.abs(shortest);
  return size !== 0 && (size < 1e-3 || size >= 1e7) ? shortest.toExponential() : String(shortest);
}
