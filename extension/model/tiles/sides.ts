/** The sides of a tile, by direction, and short ways to write tiles down. */
import {
  type BackwardTiles,
  type Direction,
  type ForwardTiles,
  isForward,
  type Tiles,
} from './types';

export const SIDES = {
  forward: ['BLOCK_M', 'BLOCK_N'],
  backward: ['BLOCK_M1', 'BLOCK_N1', 'BLOCK_M2', 'BLOCK_N2'],
} as const;

export const LAUNCH = ['num_stages', 'num_warps'] as const;

export type Side = (typeof SIDES)[Direction][number];

export const directionOf = (tiles: Tiles): Direction => (isForward(tiles) ? 'forward' : 'backward');

/** 0 for a side that runs along the queries and 1 for the keys, as in `TileCall.blockSize`. */
export const axisOf = (side: Side): 0 | 1 => (side.startsWith('BLOCK_M') ? 0 : 1);

export function sidesOf(tiles: Tiles): [Side, number][] {
  return isForward(tiles)
    ? SIDES.forward.map((side) => [side, tiles[side]])
    : SIDES.backward.map((side) => [side, tiles[side]]);
}

export const isPowerOfTwo = (value: number): boolean =>
  value >= 1 && 2 ** Math.round(Math.log2(value)) === value;

export function forwardTiles(m: number, n: number, stages: number, warps: number): ForwardTiles {
  return { BLOCK_M: m, BLOCK_N: n, num_stages: stages, num_warps: warps };
}

/** Both phases stream and hold the same number of rows, as in all of PyTorch's own tiles. */
export function backwardTiles(
  streamed: number,
  held: number,
  stages: number,
  warps: number,
): BackwardTiles {
  return {
    BLOCK_M1: streamed,
    BLOCK_N1: held,
    BLOCK_M2: held,
    BLOCK_N2: streamed,
    num_stages: stages,
    num_warps: warps,
  };
}

/** "128x64/3/8": the sides, the stages and the warps. Equal tiles have equal text. */
export function shorthandOf(tiles: Tiles): string {
  const sides = sidesOf(tiles).map(([, rows]) => rows);
  return `${sides.join('x')}/${tiles.num_stages}/${tiles.num_warps}`;
}

export function distinct(all: Tiles[]): Tiles[] {
  return all.length < 2 ? all : [...new Map(all.map((each) => [shorthandOf(each), each])).values()];
}
