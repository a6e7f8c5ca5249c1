/** The few rows of a tensor that are drawn, and the lines of its storage that they lie in. */
import { extentOf } from '../../extension/model/heads';
import {
  addressOf,
  indicesAt,
  memoryOrder,
  rowPaddingOf,
  type TensorLayout,
} from '../../extension/model/strides';

/** Elements in a line of storage: a whole number of 16-byte units in any dtype. */
export const LINE = 32;
const ROWS = 5;
const COLUMN_CHOICES = [64, 16, 8, 4, 2];
const MAX_LINES = 16;

export interface Stored extends TensorLayout {
  storageSize: number;
}

/** Tensors of any rank share one index, and `rowAxis`, by lining up their last axes. */
export interface Frame {
  cursor: number[];
  /** Counted from the end: -2 is the last axis but one. */
  rowAxis: number;
  columns: number;
}

export function indexIn({ shape }: TensorLayout, index: number[]): number[] {
  return shape.map((size, axis) => Math.min(size - 1, index.at(axis - shape.length) ?? 0));
}

/** The indices in view, row by row. The view moves by a page when the cursor leaves it. */
export function rowsOf(tensor: TensorLayout, { cursor, rowAxis, columns }: Frame): number[][][] {
  const { shape } = tensor;
  const origin = indexIn(tensor, cursor);
  const page = (axis: number, size: number): number[] => {
    const first = Math.floor((origin.at(axis) ?? 0) / size) * size;
    return Array.from(
      { length: Math.min(size, (shape.at(axis) ?? 1) - first) },
      (_, at) => first + at,
    );
  };
  const placed = (index: number[], axis: number, at: number): number[] =>
    -axis <= index.length ? index.with(axis, at) : index;
  return page(rowAxis, ROWS).map((row) =>
    page(-1, columns).map((column) => placed(placed(origin, rowAxis, row), -1, column)),
  );
}

/** In order. A single line between two others is kept, as leaving it out would save nothing. */
export function linesOf(addresses: number[]): number[] {
  const needed = new Set(addresses.map((address) => Math.floor(address / LINE)));
  const between = [...needed].filter((line) => needed.has(line + 2)).map((line) => line + 1);
  return [...new Set([...needed, ...between])].sort((a, b) => a - b);
}

/** Fewer columns are shown where a row is scattered through its storage. */
export function columnsFor(tensors: TensorLayout[], rowAxis: number): number {
  const fits = (columns: number): boolean =>
    tensors.every((tensor) => {
      const indices = rowsOf(tensor, { cursor: [], rowAxis, columns }).flat();
      return linesOf(indices.map((index) => addressOf(tensor, index))).length <= MAX_LINES;
    });
  return COLUMN_CHOICES.find(fits) ?? 2;
}

export type Content =
  { kind: 'own'; indices: number[][] } | { kind: 'padding' | 'gap' | 'beyond' | 'unallocated' };

export function contentAt(tensor: Stored, address: number, most = 2): Content {
  if (address >= tensor.storageSize) return { kind: 'unallocated' };
  const indices = indicesAt(tensor, address, most);
  if (indices.length > 0) return { kind: 'own', indices };
  if (isPadding(tensor, address)) return { kind: 'padding' };
  const isInside =
    address > tensor.storageOffset && address < tensor.storageOffset + extentOf(tensor);
  return { kind: isInside ? 'gap' : 'beyond' };
}

function isPadding(tensor: TensorLayout, address: number): boolean {
  const [padding, inner] = [rowPaddingOf(tensor), memoryOrder(tensor).at(-1)];
  if (padding === 0 || inner === undefined) return false;
  const widened = { ...tensor, shape: tensor.shape.with(inner, tensor.shape[inner] + padding) };
  return indicesAt(widened, address, 1).length > 0;
}

/** Which of the rows in view an index is in: several, if they are broadcast. */
export function rowOf(rows: number[][][], index: number[], tensor: TensorLayout): number[] {
  const isSame = (first: number[]): boolean =>
    index.slice(0, -1).every((at, axis) => at === first[axis] || tensor.strides[axis] === 0);
  return [...rows.keys()].filter((row) => isSame(rows[row][0]));
}
