import fc from 'fast-check';
import { expect, test } from 'vitest';
import { summariseLayer } from '../../webview/matrix/tiles';
import {
  deepestZoom,
  extentOf,
  positionAt,
  revealing,
  viewFor,
  wholeOf,
  zoomedBy,
} from '../../webview/matrix/viewport';

const AXES = ['queries', 'keys'] as const;
const share = fc.double({ min: 0, max: 1, noNaN: true });
const sizes = fc.record({
  queries: fc.integer({ min: 1, max: 70_000 }),
  keys: fc.integer({ min: 1, max: 70_000 }),
});
const zooms = fc.array(
  fc.tuple(fc.constantFrom(0.3, 1.7, 4, 40), fc.record({ queries: share, keys: share })),
);

test('whatever the zoom, the view covers the screen, stays in the matrix, and ends on the edges of its tiles', () => {
  const holds = fc.property(sizes, zooms, (size, steps) => {
    const viewport = steps.reduce(
      (before, [factor, point]) => zoomedBy(before, factor, point),
      wholeOf(size),
    );
    const view = viewFor(viewport, 256);
    for (const axis of AXES) {
      const { start, end, bin } = view[axis];
      expect(start).toBeGreaterThanOrEqual(0);
      expect(start).toBeLessThanOrEqual(viewport.start[axis]);
      expect(end + 1e-6).toBeGreaterThanOrEqual(viewport.start[axis] + extentOf(viewport)[axis]);
      expect([start % bin, end === size[axis] ? 0 : end % bin, Math.log2(bin) % 1]).toEqual([
        0, 0, 0,
      ]);
      expect((end - start) / bin).toBeLessThanOrEqual(320);
    }
  });
  fc.assert(holds, { seed: 3 });
});

test('zooming keeps the point under the pointer, and reaches single cells', () => {
  const [whole, point] = [wholeOf({ queries: 16384, keys: 4000 }), { queries: 0.25, keys: 0.75 }];
  const deepest = zoomedBy(whole, 1e9, point);
  expect(positionAt(deepest, point)).toEqual({ queries: 4096, keys: 3000 });
  expect([deepest.zoom, extentOf(deepest)]).toEqual([deepestZoom(whole), { queries: 8, keys: 8 }]);
  expect(AXES.map((axis) => viewFor(deepest, 256)[axis].bin)).toEqual([1, 1]);
  expect(revealing(deepest, { queries: 4200, keys: 2995 }).start).toEqual({
    queries: 4193,
    keys: 2994,
  });
});

test("a mask's fill does not set the scale of the scores", () => {
  expect(summariseLayer('score', [2, -7, -1e9, undefined, NaN])).toEqual({
    largest: 7,
    nan: 1,
    inf: 0,
  });
});
