/** Gives each tile of a submission its place in `cells`, and its `Tile` record of scores.wgsl. */
import type { Placed } from './layout';
import { addBiases, addKeeps, type Region } from './masks';
import type { Strip } from './strips';
import type { Table } from './table';
import { lengthOf } from './tiling';

export interface Tile extends Region {
  placed: Placed;
  cells: number;
  record: number;
}

/** `HIDDEN` of scores.wgsl. */
const NO_SINK = -(2 - 2 ** -23) * 2 ** 127;

/** `PER_TILE` of scores.wgsl, in floats. */
export function floatsPerTile(tile: number): number {
  return 2 * tile ** 2 + 3 * tile;
}

/** The tiles of each strip. */
export function addTiles(table: Table, tile: number, strips: Strip[]): Tile[][] {
  let count = 0;
  return strips.map(({ placed, queries, spans, tiles }) => {
    const { head } = placed;
    const { scale, softCap = 0, alibiSlope = 0, dropout } = head;
    const sink = Math.max(head.sink ?? -Infinity, NO_SINK);
    const factors = [scale, softCap, alibiSlope, 1 / (1 - (dropout?.probability ?? 0)), sink];
    const spansAt = table.add([], spans);
    return tiles.map((keys, index) => {
      const cells = floatsPerTile(tile) * count++;
      const integers = [
        cells,
        tiles.length - index,
        lengthOf(queries),
        lengthOf(keys),
        keys.start,
        spansAt,
        addBiases(table, tile, head, { queries, keys }),
        addKeeps(table, tile, head, { queries, keys }),
        placed.softmax + queries.start - placed.queries.start,
        lengthOf(placed.queries),
        head.gradOut ? 1 : 0,
      ];
      return { placed, queries, keys, cells, record: table.add(integers, factors) };
    });
  });
}
