/**
 * Between row-major matrices and the shaders' buffers. These go head by head and tile by tile. A
 * tile has its rows of each matrix, padded with zeros to whole vec4s; inputs follow each with its
 * transpose.
 */
import type { Floats, Head, Range } from '../attention';
import { spanOf } from '../masking';
import { blocksIn, tilesIn } from './tiling';

/** One head's two matrices of one side: as wide as the head, and as wide as the values. */
export type Pair<T> = [T | undefined, T | undefined];

export const QUERY_FLOATS = 8;

export class Layout {
  private readonly widths: number[];
  private readonly padded: number[];

  constructor(
    { headDim, valueDim }: Head,
    private readonly tile: number,
  ) {
    this.widths = [headDim, valueDim];
    this.padded = this.widths.map((width) => 4 * blocksIn(width));
  }

  paddedRows(band: Range): number {
    return this.tile * tilesIn(band, this.tile);
  }

  /** Floats in one head's results. Its inputs have twice as many. */
  resultLength(band: Range): number {
    return this.paddedRows(band) * (this.padded[0] + this.padded[1]);
  }

  packInputs(pairs: Pair<Floats>[], band: Range, packed: Float32Array): void {
    const { tile } = this;
    this.eachTile(pairs, band, (matrix, first, rows, width, padded, start) => {
      const [byRow, byColumn] = [2 * start, 2 * start + tile * padded];
      const rowsAtOnce = width === padded ? rows : 1;
      for (let row = 0; row < rows; row += rowsAtOnce) {
        const from = (first + row) * width;
        packed.set(matrix.subarray(from, from + rowsAtOnce * width), byRow + row * padded);
      }
      transpose(packed, byRow, byColumn, tile, padded);
    });
  }

  unpackResults(packed: Float32Array, band: Range, pairs: Pair<Floats>[]): void {
    this.eachTile(pairs, band, (matrix, first, rows, width, padded, start) => {
      const rowsAtOnce = width === padded ? rows : 1;
      for (let row = 0; row < rows; row += rowsAtOnce) {
        const from = start + row * padded;
        matrix.set(packed.subarray(from, from + rowsAtOnce * width), (first + row) * width);
      }
    });
  }

  /** The `Query` structs of common.wgsl. A row of padding has an empty span. */
  packQueries(heads: Head[], band: Range, packed: Float32Array): void {
    heads.forEach((head, index) => {
      for (let query = band.start; query < band.end; query++) {
        const { start, end, diagonal } = spanOf(head, query);
        packed.set([start, end, diagonal, head.alibiSlope ?? 0], this.queryAt(index, band, query));
      }
    });
  }

  unpackQueries(
    packed: Float32Array,
    band: Range,
    softmaxes: Record<'rowMax' | 'rowSum', Floats>[],
  ): void {
    softmaxes.forEach(({ rowMax, rowSum }, index) => {
      for (let query = band.start; query < band.end; query++) {
        const at = this.queryAt(index, band, query);
        rowMax[query] = packed[at + 4];
        rowSum[query] = packed[at + 5];
      }
    });
  }

  private queryAt(head: number, band: Range, query: number): number {
    return QUERY_FLOATS * (head * this.paddedRows(band) + query - band.start);
  }

  private eachTile(
    pairs: Pair<Floats>[],
    band: Range,
    visit: (
      matrix: Floats,
      first: number,
      rows: number,
      width: number,
      padded: number,
      start: number,
    ) => void,
  ): void {
    let start = 0;
    for (const pair of pairs) {
      for (let first = band.start; first < band.end; first += this.tile) {
        const rows = Math.min(this.tile, band.end - first);
        pair.forEach((matrix, which) => {
          if (matrix) visit(matrix, first, rows, this.widths[which], this.padded[which], start);
          start += this.tile * this.padded[which];
        });
      }
    }
  }
}

/** Four columns at a time, which `columns` is a multiple of. */
function transpose(
  values: Float32Array,
  from: number,
  to: number,
  rows: number,
  columns: number,
): void {
  for (let column = 0; column < columns; column += 4) {
    for (
      let row = 0, source = from + column, target = to + column * rows;
      row < rows;
      row++, source += columns, target++
    ) {
      values[target] = values[source];
      values[target + rows] = values[source + 1];
      values[target + 2 * rows] = values[source + 2];
      values[target + 3 * rows] = values[source + 3];
    }
  }
}
