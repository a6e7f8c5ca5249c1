/** Which tiles of the query-by-key grid a kernel visits, and in what order. */
import type { KernelFamily } from './plan';
import { isForward, type Tiles } from './types';

export type Axis = 'queries' | 'keys';
export type Sizes = Record<Axis, number>;
export type Phase = 'forward' | 'keys' | 'queries';

export const OPERANDS = { queries: ['Q', 'dO'], keys: ['K', 'V'] } as const;

/** In backward, a phase is named after the axis that it holds and makes gradients for. */
export const heldIn = (phase: Phase): Axis => (phase === 'keys' ? 'keys' : 'queries');
export const otherAxis = (axis: Axis): Axis => (axis === 'keys' ? 'queries' : 'keys');

export function tileIn(phase: Phase, tiles: Tiles): Sizes {
  if (isForward(tiles)) return { queries: tiles.BLOCK_M, keys: tiles.BLOCK_N };
  return phase === 'keys'
    ? { queries: tiles.BLOCK_M1, keys: tiles.BLOCK_N1 }
    : { queries: tiles.BLOCK_M2, keys: tiles.BLOCK_N2 };
}

/**
 * What a kernel decides to skip or to mask, as a whole. FlexAttention decides by the block mask's
 * blocks, and without one it skips nothing. FlashAttention decides by tile, along the diagonal.
 */
export function unitOf(
  kernel: KernelFamily,
  tile: Sizes,
  blockSize: [number, number] | undefined,
  isCausal: boolean,
): Sizes | undefined {
  if (kernel === 'flash-attn') return isCausal ? tile : undefined;
  return blockSize && { queries: blockSize[0], keys: blockSize[1] };
}

export interface GridTile extends Sizes {
  /** How many of its cells are visible, and how many it has. */
  visible: number;
  cells: number;
  fill: 'empty' | 'partial' | 'full';
  /** It hangs over the end of the queries or the keys. */
  isRagged: boolean;
  /** How the kernel treats the unit that it lies in. */
  work: 'skipped' | 'masked' | 'plain';
}

export interface Window {
  /** In cells, on a unit's edge. */
  start: Sizes;
  end: Sizes;
  tile: Sizes;
}

export function countOf({ start, end, tile }: Window, axis: Axis): number {
  return Math.ceil((end[axis] - start[axis]) / tile[axis]);
}

/** Row-major, as is `visible`. A tile's `queries` and `keys` are where it starts. */
export function gridOf(window: Window, visible: ArrayLike<number>, unit?: Sizes): GridTile[] {
  const { start, end, tile } = window;
  const columns = countOf(window, 'keys');
  const unitAt = ({ queries, keys }: Sizes): string =>
    unit ? `${Math.floor(queries / unit.queries)} ${Math.floor(keys / unit.keys)}` : '';
  const units = new Map<string, { visible: number; cells: number }>();
  const tiles = Array.from(visible, (seen, at) => {
    const queries = start.queries + Math.floor(at / columns) * tile.queries;
    const keys = start.keys + (at % columns) * tile.keys;
    const cells =
      Math.min(tile.queries, end.queries - queries) * Math.min(tile.keys, end.keys - keys);
    const total = units.get(unitAt({ queries, keys })) ?? { visible: 0, cells: 0 };
    units.set(unitAt({ queries, keys }), total);
    total.visible += seen;
    total.cells += cells;
    return { queries, keys, visible: seen, cells, total };
  });
  return tiles.map(({ total, ...each }) => {
    // A block that hangs over the end is padded with hidden cells, and so is never full.
    const isPlain = total.visible === (unit ? unit.queries * unit.keys : total.cells);
    return {
      ...each,
      fill: each.visible === 0 ? 'empty' : each.visible < each.cells ? 'partial' : 'full',
      isRagged: each.cells < tile.queries * tile.keys,
      work: unit && total.visible === 0 ? 'skipped' : isPlain ? 'plain' : 'masked',
    };
  });
}

/**
 * Program by program. FlexAttention takes its masked blocks before its plain ones. FlashAttention-2
 * walks from the last tile to the first.
 */
export function visitsOf(grid: GridTile[], phase: Phase, kernel: KernelFamily): GridTile[] {
  const held = heldIn(phase);
  const streamed = otherAxis(held);
  const rank = ({ work }: GridTile): number => Number(work === 'plain');
  const within = (a: GridTile, b: GridTile): number =>
    kernel === 'flex' ? rank(a) - rank(b) || a[streamed] - b[streamed] : b[streamed] - a[streamed];
  return grid
    .filter(({ work }) => work !== 'skipped')
    .sort((a, b) => a[held] - b[held] || within(a, b));
}

/** For a call that was not run. Each gives the keys that a query sees. */
export const MASK_PATTERNS = {
  none: (): [number, number] => [0, Infinity],
  causal: (query: number): [number, number] => [0, query + 1],
  'sliding window': (query: number, span: number): [number, number] => [
    query + 1 - span,
    query + 1,
  ],
  documents: (query: number, span: number): [number, number] => [query - (query % span), query + 1],
};
export type MaskPattern = keyof typeof MASK_PATTERNS;

export function visibleUnder(pattern: MaskPattern, span: number, window: Window): Float64Array {
  const { start, end, tile } = window;
  const columns = countOf(window, 'keys');
  const visible = new Float64Array(countOf(window, 'queries') * columns);
  for (let query = start.queries; query < end.queries; query++) {
    const [first, last] = MASK_PATTERNS[pattern](query, span);
    const row = Math.floor((query - start.queries) / tile.queries) * columns;
    for (let column = 0; column < columns; column++) {
      const from = start.keys + column * tile.keys;
      const to = Math.min(end.keys, from + tile.keys);
      visible[row + column] += Math.max(0, Math.min(last, to) - Math.max(first, from));
    }
  }
  return visible;
}
