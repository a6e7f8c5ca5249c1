/** Attention's six matrix products, as the chains of tile products that products.wgsl runs. */
import type { Matrix, Placed, Role } from './layout';
import type { Table } from './table';
import type { Tile } from './tiles';
import { lengthOf, type Tiling } from './tiling';

/** Keeps a thread under 65,535 loop iterations, after which llvmpipe silently leaves its loops. */
const LONGEST_CHAIN = 256;

type Side = 'queries' | 'keys';

/** q . k and dO . v, which fill the first and second layer of a tile's cells. */
const DOTS: { layer: number; ofKeys: Role; ofQueries: Role }[] = [
  { layer: 0, ofKeys: 'k', ofQueries: 'q' },
  { layer: 1, ofKeys: 'v', ofQueries: 'gradOut' },
];

/** O = P V, dV = P^T dO, dQ = dS K and dK = dS^T Q. A result has the place of the input like it. */
const SUMS: { layer: number; side: Side; rows: Role; like: Role }[] = [
  { layer: 0, side: 'queries', rows: 'v', like: 'gradOut' },
  { layer: 0, side: 'keys', rows: 'gradOut', like: 'v' },
  { layer: 1, side: 'queries', rows: 'k', like: 'q' },
  { layer: 1, side: 'keys', rows: 'q', like: 'k' },
];

/** The records of each dispatch. A long chain goes on in the next one. */
export type Rounds = number[][];

/** From `inputs` and `inputs` into `cells`. */
export function addDots(table: Table, tiling: Tiling, strips: Tile[][]): Rounds {
  const { tile: size, outputTiles } = tiling;
  const chains = new Chains(table);
  for (const strip of strips) {
    const [{ placed }] = strip;
    for (const { layer, ofKeys, ofQueries } of DOTS.slice(0, placed.head.gradOut ? 2 : 1)) {
      const [left, right] = [placed[ofKeys], placed[ofQueries]];
      const { width } = left;
      for (let first = 0; first < strip.length; first += outputTiles) {
        const tiles = strip.slice(first, first + outputTiles);
        chains.begin();
        for (let dim = 0; dim < width; dim += size) {
          for (const tile of tiles) {
            chains.matrix(left.input + offsetOf(tile, 'keys', left) + dim, width, 1);
            chains.matrix(right.input + offsetOf(tile, 'queries', right) + dim, 1, width);
            chains.matrix(tile.cells + layer * size ** 2, size, 1);
            const depth = Math.min(size, width - dim);
            chains.sizes(lengthOf(tile.keys), lengthOf(tile.queries), depth, dim > 0);
          }
        }
      }
    }
  }
  return chains.rounds;
}

/** From `cells` and `inputs` into `results`. */
export function addSums(table: Table, tiling: Tiling, strips: Tile[][]): Rounds {
  const { tile: size, outputTiles } = tiling;
  const chains = new Chains(table);
  for (const [placed, all] of groupsOf(strips.flat(), (tile): Placed => tile.placed)) {
    const byOutput = (tiles: Tile[], side: Side): Tile[][] => [
      ...groupsOf(tiles, (tile) => Math.floor(tile[side].start / (size * outputTiles))).values(),
    ];
    // Tiles that take the same rows follow each other, so that a thread can hold those.
    const groups = {
      queries: byOutput(
        all.toSorted((a, b) => a.keys.start - b.keys.start),
        'queries',
      ),
      keys: byOutput(all, 'keys'),
    };
    for (const { layer, side, rows, like } of SUMS.slice(0, placed.head.gradOut ? 4 : 1)) {
      const [right, output] = [placed[rows], placed[like]];
      const { width } = right;
      const other = side === 'queries' ? 'keys' : 'queries';
      const [rowStride, depthStride] = side === 'queries' ? [1, size] : [size, 1];
      for (const tiles of groups[side]) {
        for (let dim = 0; dim < width; dim += size) {
          chains.begin();
          for (const tile of tiles) {
            chains.matrix(tile.cells + layer * size ** 2, rowStride, depthStride);
            chains.matrix(right.input + offsetOf(tile, other, right) + dim, width, 1);
            chains.matrix(output.result + offsetOf(tile, side, output) + dim, width, 1);
            const columns = Math.min(size, width - dim);
            chains.sizes(lengthOf(tile[side]), columns, lengthOf(tile[other]), true);
          }
        }
      }
    }
  }
  return chains.rounds;
}

function offsetOf(tile: Tile, side: Side, { width }: Matrix): number {
  return width * (tile[side].start - (side === 'queries' ? tile.placed.queries.start : 0));
}

function groupsOf<Key>(tiles: Tile[], keyOf: (tile: Tile) => Key): Map<Key, Tile[]> {
  const groups = new Map<Key, Tile[]>();
  for (const tile of tiles) {
    const key = keyOf(tile);
    const group = groups.get(key);
    if (group) group.push(tile);
    else groups.set(key, [tile]);
  }
  return groups;
}

/** Writes `Product` structs: three calls of `matrix`, and then one of `sizes`. */
class Chains {
  readonly rounds: Rounds = [];
  private round = 0;
  private chain = 0;

  constructor(private readonly table: Table) {}

  begin(round = 0): void {
    this.round = round;
    this.chain = this.table.add([0]);
    (this.rounds[round] ??= []).push(this.chain);
  }

  matrix(start: number, rowStride: number, columnStride: number): void {
    if (this.table.words[this.chain] === LONGEST_CHAIN) this.begin(this.round + 1);
    const at = this.table.reserve(3);
    const { words } = this.table;
    words[at] = start;
    words[at + 1] = rowStride;
    words[at + 2] = columnStride;
  }

  sizes(rows: number, columns: number, depth: number, adds: boolean): void {
    const at = this.table.reserve(4);
    const { words } = this.table;
    words[at] = rows;
    words[at + 1] = columns;
    words[at + 2] = depth;
    words[at + 3] = Number(adds);
    words[this.chain]++;
  }
}
