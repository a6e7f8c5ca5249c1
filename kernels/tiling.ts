import type { Head } from './attention';

export interface Tiling {
  headVecs: number;
  valueVecs: number;
  group: number;
  tile: number;
  /** Queries, and keys, in one dispatch. */
  blockSide: number;
}

export interface Block {
  queryStart: number;
  queryEnd: number;
  keyStart: number;
  keyEnd: number;
}

export const LARGEST_DIM = 512;
/** WebGPU's guaranteed minimum. */
const WORKGROUP_BYTES = 16384;
const GROUP = 64;
/** llvmpipe silently leaves a shader's loops after 65,535 iterations in all. */
const ITERATIONS_PER_THREAD = 50_000;

export function tilingFor({ headDim, valueDim }: Pick<Head, 'headDim' | 'valueDim'>): Tiling {
  const headVecs = Math.ceil(headDim / 4);
  const valueVecs = Math.ceil(valueDim / 4);
  const rowVecs = headVecs + valueVecs;
  const groupsPerBlock = Math.floor(ITERATIONS_PER_THREAD / (2 * rowVecs + 8) / GROUP);
  return {
    headVecs,
    valueVecs,
    group: GROUP,
    tile: Math.min(32, Math.floor(WORKGROUP_BYTES / (16 * rowVecs))),
    blockSide: GROUP * Math.max(1, groupsPerBlock),
  };
}

/** The non-empty blocks of the grid, in bands that share their queries. */
export function bandsOf(head: Head, side: number, queriesPerBand: number): Block[][] {
  const bands: Block[][] = [];
  for (let queryStart = 0; queryStart < head.queries; queryStart += queriesPerBand) {
    const queryEnd = Math.min(head.queries, queryStart + queriesPerBand);
    const keys = head.causal ? Math.min(head.keys, queryEnd) : head.keys;
    bands.push(
      Array.from({ length: Math.ceil(keys / side) }, (_, index) => ({
        queryStart,
        queryEnd,
        keyStart: index * side,
        keyEnd: Math.min(keys, (index + 1) * side),
      })),
    );
  }
  return bands;
}
