/** Between row-major matrices and the shaders' 4 x 4 blocks, which are padded with zeros. */
import type { Floats } from './attention';
import { blocksIn, paddedRows } from './tiling';

export function blockedLength(rows: number, width: number): number {
  return paddedRows(rows) * 4 * blocksIn(width);
}

export function toBlocks(values: Floats, width: number): Float32Array<ArrayBuffer> {
  const rows = values.length / width;
  const blocked = new Float32Array(blockedLength(rows, width));
  for (let row = 0; row < rows; row++) {
    const start = rowStart(row, width);
    for (let d = 0; d < width; d++) blocked[start + 4 * d] = values[row * width + d];
  }
  return blocked;
}

export function fromBlocks(blocked: Float32Array, rows: number, width: number): Float32Array {
  const values = new Float32Array(rows * width);
  for (let row = 0; row < rows; row++) {
    const start = rowStart(row, width);
    for (let d = 0; d < width; d++) values[row * width + d] = blocked[start + 4 * d];
  }
  return values;
}

function rowStart(row: number, width: number): number {
  return Math.floor(row / 4) * 16 * blocksIn(width) + (row % 4);
}
