import type { Head } from './attention';

export const GROUP = 32;
export const TILE_BLOCKS = 4;
/** Matrices are padded to this, and regions start at its multiples, so no thread is out of bounds. */
export const ROWS_PER_GROUP = 4 * GROUP;
export const LARGEST_DIM = 1024;

/** llvmpipe silently leaves a shader's loops after 65,535 iterations in all. */
const ITERATIONS_PER_THREAD = 50_000;
const BIAS_FLOATS_PER_BAND = 2 ** 22;

export interface Region {
  queryStart: number;
  queryEnd: number;
  keyStart: number;
  keyEnd: number;
}

export function blocksIn(width: number): number {
  return Math.ceil(width / 4);
}

export function paddedRows(rows: number): number {
  return ROWS_PER_GROUP * Math.ceil(rows / ROWS_PER_GROUP);
}

/** Queries, and keys, in one dispatch. */
function regionSide({ headDim, valueDim }: Head): number {
  const products = 2 * (blocksIn(headDim) + blocksIn(valueDim)) * (TILE_BLOCKS + 2);
  const iterationsPerTile = products + 20 * TILE_BLOCKS + 32;
  return wholeGroups((4 * TILE_BLOCKS * ITERATIONS_PER_THREAD) / iterationsPerTile);
}

function wholeGroups(rows: number): number {
  return ROWS_PER_GROUP * Math.max(1, Math.floor(rows / ROWS_PER_GROUP));
}

/** A band is the regions that share their queries. Only its rows of the bias are on the GPU. */
export function queriesPerBand(head: Head): number {
  const forBias = head.bias?.rowStride ? wholeGroups(BIAS_FLOATS_PER_BAND / head.keys) : Infinity;
  return Math.min(head.queries, regionSide(head), forBias);
}

export function bandsOf(head: Head): Region[][] {
  const [height, width] = [queriesPerBand(head), regionSide(head)];
  const bands: Region[][] = [];
  for (let queryStart = 0; queryStart < head.queries; queryStart += height) {
    const queryEnd = Math.min(head.queries, queryStart + height);
    const keys = head.causal ? Math.min(head.keys, queryEnd) : head.keys;
    bands.push(
      Array.from({ length: Math.ceil(keys / width) }, (_, index) => ({
        queryStart,
        queryEnd,
        keyStart: index * width,
        keyEnd: Math.min(keys, (index + 1) * width),
      })),
    );
  }
  return bands;
}
