import fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  gridOf,
  MASK_PATTERNS,
  type MaskPattern,
  visibleUnder,
  visitsOf,
} from '../../extension/model/tiles/schedule';
import { windowOf } from '../../webview/tiling/window';

const side = fc.constantFrom(16, 32, 64);
const both = <T>(each: fc.Arbitrary<T>) => fc.record({ queries: each, keys: each });
const BLOCK = { queries: 64, keys: 64 };
const ORIGIN = { queries: 0, keys: 0 };

test('tiles count the cells that a mask shows, and a walk visits every block that has one', () => {
  const pattern = fc.constantFrom(...(Object.keys(MASK_PATTERNS) as MaskPattern[]));
  const sizes = both(fc.integer({ min: 1, max: 200 }));
  const holds = fc.property(
    sizes,
    both(side),
    pattern,
    fc.integer({ min: 1, max: 90 }),
    (size, tile, name, span) => {
      const sees = (query: number, key: number) =>
        name === 'none' ||
        (key <= query &&
          (name === 'causal' ||
            (name === 'documents'
              ? Math.floor(query / span) === Math.floor(key / span)
              : query - key < span)));
      const count = (from: typeof size, extent: typeof size) => {
        let seen = 0;
        for (
          let query = from.queries;
          query < Math.min(size.queries, from.queries + extent.queries);
          query++
        )
          for (let key = from.keys; key < Math.min(size.keys, from.keys + extent.keys); key++)
            seen += Number(sees(query, key));
        return seen;
      };
      const window = windowOf(size, tile, BLOCK, ORIGIN);
      const grid = gridOf(window, visibleUnder(name, span, window), BLOCK);
      expect(grid.map(({ visible }) => visible)).toEqual(grid.map((each) => count(each, tile)));
      const inLiveBlock = grid.filter(
        ({ queries, keys }) =>
          count({ queries: queries - (queries % 64), keys: keys - (keys % 64) }, BLOCK) > 0,
      );
      expect(new Set(visitsOf(grid, 'keys', 'flex'))).toEqual(new Set(inLiveBlock));
    },
  );
  fc.assert(holds, { seed: 6, numRuns: 80 });
});

test('a program of FlexAttention takes masked blocks first, and one of FlashAttention walks back', () => {
  const window = windowOf({ queries: 192, keys: 192 }, BLOCK, BLOCK, ORIGIN);
  const grid = gridOf(window, visibleUnder('causal', 0, window), BLOCK);
  const lastProgram = (kernel: 'flex' | 'flash-attn') =>
    visitsOf(grid, 'forward', kernel)
      .slice(3)
      .map(({ keys }) => keys);
  expect([lastProgram('flex'), lastProgram('flash-attn')]).toEqual([
    [128, 0, 64],
    [128, 64, 0],
  ]);
});

test('a long grid is drawn in a window that can reach its end', () => {
  const size = { queries: 100_000, keys: 100 };
  const { start, end } = windowOf(
    size,
    { queries: 16, keys: 16 },
    { queries: 128, keys: 128 },
    size,
  );
  expect([start, end]).toEqual([{ queries: 98_048, keys: 0 }, size]);
});
