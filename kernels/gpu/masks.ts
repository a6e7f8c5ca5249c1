/**
 * A region's `masks` buffer: a table with the `Tile` of scores.wgsl for every head and tile, then
 * the biases and keep-masks of those tiles that need them.
 */
import type { Head, Range } from '../attention';
import { isInVisibleBlock, keepFactor, spanOf } from '../masking';
import { FLOAT32_MAX } from '../range';
import { bandsOf, tilesIn } from './tiling';

const EMPTY = 0;
const UNBIASED = 1;
/** float32's minimum stands for -Infinity, so a bias of that very value moves up by one step. */
export const HIDDEN = -FLOAT32_MAX;
export const LOWEST_VISIBLE = -3.4028232635611926e38;

export type Region = Record<'queries' | 'keys', Range>;

export class Masks {
  private readonly words: Uint32Array<ArrayBuffer>;
  private readonly floats: Float32Array;
  private length = 0;
  /** Tiles of the latest region that have anything to compute. */
  liveTiles = 0;

  constructor(
    private readonly heads: Head[],
    private readonly tile: number,
    largest: Region,
  ) {
    const tiles = tilesIn(largest.queries, tile) * tilesIn(largest.keys, tile);
    const layers = heads.reduce(
      (sum, { bias, blocks, dropout }) =>
        sum + Number(Boolean(bias ?? blocks)) + Number(Boolean(dropout)),
      0,
    );
    this.words = new Uint32Array(tiles * (2 * heads.length + layers * tile ** 2));
    this.floats = new Float32Array(this.words.buffer);
  }

  get byteLength(): number {
    return this.words.byteLength;
  }

  /** Valid until the next call. Tiles with none of `wantedKeys` count as empty. */
  pack(region: Region, wantedKeys = region.keys): Uint32Array<ArrayBuffer> {
    const [queryTiles, keyTiles] = [
      bandsOf(region.queries, this.tile),
      bandsOf(region.keys, this.tile),
    ];
    this.length = 2 * this.heads.length * queryTiles.length * keyTiles.length;
    this.liveTiles = 0;
    let entry = 0;
    for (const head of this.heads) {
      for (const queries of queryTiles) {
        const spans = bandsOf(queries, 1).map(({ start }) => spanOf(head, start));
        for (const keys of keyTiles) {
          const isReached = overlap(keys, wantedKeys) && spans.some((span) => overlap(span, keys));
          const bias = isReached ? this.addBiases(head, { queries, keys }) : EMPTY;
          this.liveTiles += Number(bias !== EMPTY);
          this.words[entry++] = bias;
          this.words[entry++] =
            bias !== EMPTY && head.dropout ? this.addKeeps(head, { queries, keys }) : 0;
        }
      }
    }
    return this.words.subarray(0, this.length);
  }

  private addBiases(head: Head, region: Region): number {
    const shown = shareOfBlocksShown(head, region);
    if (shown === 0 || isBiasAll(-Infinity, head, region)) return EMPTY;
    if (shown === 1 && isBiasAll(0, head, region)) return UNBIASED;
    const { floats, tile, length: start } = this;
    const { queries, keys } = region;
    const { bias } = head;
    floats.fill(0, start, (this.length += tile ** 2));
    for (let query = queries.start; query < queries.end; query++) {
      const row = start + (query - queries.start) * tile - keys.start;
      for (let key = keys.start; key < keys.end; key++) {
        const value = bias ? bias.values[query * bias.rowStride + key] : 0;
        const isHidden = value === -Infinity || (shown < 1 && !isInVisibleBlock(head, query, key));
        floats[row + key] = isHidden ? HIDDEN : Math.max(value, LOWEST_VISIBLE);
      }
    }
    return start;
  }

  private addKeeps(head: Head, { queries, keys }: Region): number {
    const { floats, tile, length: start } = this;
    floats.fill(0, start, (this.length += tile ** 2));
    for (let query = queries.start; query < queries.end; query++) {
      const row = start + (query - queries.start) * tile - keys.start;
      for (let key = keys.start; key < keys.end; key++)
        floats[row + key] = keepFactor(head, query, key) ? 1 : 0;
    }
    return start;
  }
}

export function overlap(a: Range, b: Range): boolean {
  return a.start < b.end && b.start < a.end;
}

function shareOfBlocksShown(head: Head, { queries, keys }: Region): number {
  const { blocks } = head;
  if (!blocks) return 1;
  let [shown, all] = [0, 0];
  const firstQuery = queries.start - (queries.start % blocks.queries);
  for (let query = firstQuery; query < queries.end; query += blocks.queries) {
    for (let key = keys.start - (keys.start % blocks.keys); key < keys.end; key += blocks.keys) {
      shown += Number(isInVisibleBlock(head, query, key));
      all++;
    }
  }
  return shown / all;
}

function isBiasAll(value: number, { bias }: Head, { queries, keys }: Region): boolean {
  if (!bias) return value === 0;
  const end = bias.rowStride ? queries.end : queries.start + 1;
  for (let query = queries.start; query < end; query++) {
    for (let key = keys.start; key < keys.end; key++) {
      if (bias.values[query * bias.rowStride + key] !== value) return false;
    }
  }
  return true;
}
