/** Cuts heads into strips, and groups the strips into submissions. */
import type { Range } from '../attention';
import { spanOf } from '../masking';
import type { Placed } from './layout';
import { isHidden } from './masks';
import { bandsOf } from './tiling';

/** Multiply-adds in one submission: 0.1 s at 40 GFLOP/s, where a display's watchdog allows 2 s. */
const SUBMISSION_WORK = 2 ** 31;

/** One tile's queries, with all their keys. A softmax needs the whole strip at once. */
export interface Strip {
  placed: Placed;
  queries: Range;
  /** The queries' starts, then ends, then diagonals, each padded with zeros to a tile. */
  spans: number[];
  /** The keys of each tile that has anything to compute. */
  tiles: Range[];
}

/** Groups of at most `mostTiles` tiles, or else of one strip. */
export function* submissionsOf(all: Placed[], tile: number, mostTiles: number): Generator<Strip[]> {
  let [strips, tiles, work]: [Strip[], number, number] = [[], 0, 0];
  for (const placed of all) {
    const workPerTile = 3 * tile ** 2 * (placed.head.headDim + placed.head.valueDim);
    for (const queries of bandsOf(placed.queries, tile)) {
      const strip = stripOf(placed, queries, tile);
      const { length } = strip.tiles;
      if (length === 0) continue;
      const isFull = tiles + length > mostTiles || work + length * workPerTile > SUBMISSION_WORK;
      if (isFull && strips.length > 0) {
        yield strips;
        [strips, tiles, work] = [[], 0, 0];
      }
      strips.push(strip);
      tiles += length;
      work += length * workPerTile;
    }
  }
  if (strips.length > 0) yield strips;
}

function stripOf(placed: Placed, queries: Range, tile: number): Strip {
  const { head } = placed;
  const spans = new Array<number>(3 * tile).fill(0);
  let [first, last] = [head.keys, 0];
  for (let row = 0; row < queries.end - queries.start; row++) {
    const { start, end, diagonal } = spanOf(head, queries.start + row);
    if (start === end) continue;
    spans[row] = start;
    spans[tile + row] = end;
    spans[2 * tile + row] = diagonal;
    first = Math.min(first, start);
    last = Math.max(last, end);
  }
  const reached = {
    start: tile * Math.floor(first / tile),
    end: Math.min(head.keys, tile * Math.ceil(last / tile)),
  };
  const tiles = bandsOf(reached, tile).filter((keys) => !isHidden(head, { queries, keys }));
  return { placed, queries, spans, tiles };
}
