import { describe, expect, test } from 'vitest';
import { withPollDelay } from '../../extension/engine/gpu/poll-delay';
import { type Head, MEASURES, type View } from '../../kernels/attention';
import { referenceStatistics } from '../../kernels/reference';
import { randomHead } from '../support/heads';
import { EVERY_TILING, kernelsWith } from './adapter';
import { anyShapes, AWKWARD } from './shapes';

function wholeOf({ queries, keys }: Head, queryBin: number, keyBin: number): View {
  return {
    queries: { start: 0, end: queries, bin: queryBin },
    keys: { start: 0, end: keys, bin: keyBin },
  };
}

async function expectLikeReference(head: Head, view: View, gpu = kernelsWith()) {
  const [actual, exact] = [
    await withPollDelay(gpu.statistics(head, view)),
    referenceStatistics(head, view),
  ];
  for (const part of ['tiles', 'rows'] as const) {
    for (const name of MEASURES) {
      // Two gradients of one size and opposite signs are equally right as the greatest.
      const fold =
        name === 'scoreGradient' && (part === 'rows' || view.keys.bin * view.queries.bin > 1)
          ? Math.abs
          : (x: number) => x;
      const errors = exact[part][name].map((value, at) =>
        value === actual[part][name][at]
          ? 0
          : Math.abs(fold(actual[part][name][at]) - fold(value)) / Math.max(1, Math.abs(value)),
      );
      const worst = errors.reduce((a, b) => Math.max(a, b));
      expect(worst, `${name} of ${part} in ${JSON.stringify(view)}`).toBeLessThan(1e-4);
    }
  }
}

test('the reference gives the measures worked out on paper', () => {
  const head: Head = {
    queries: 2,
    keys: 3,
    headDim: 1,
    valueDim: 1,
    scale: 1,
    causal: true,
    q: Float64Array.of(1, 1),
    k: Float64Array.of(0, Math.log(3), 9),
    v: Float64Array.of(0, 8, 9),
    gradOut: Float64Array.of(1, 1),
  };
  // The second query has weights 1/4 and 3/4, an output of 6, and so dS of -6/4 and 6/4.
  const { tiles, rows } = referenceStatistics(head, wholeOf(head, 2, 1));
  const close = (values: number[]) => values.map((value) => expect.closeTo(value, 12));
  expect([...tiles.score]).toEqual([0, Math.log(3), -Infinity]);
  expect([...tiles.mass]).toEqual(close([1.25, 0.75, 0]));
  expect([...tiles.scoreGradient]).toEqual(close([-1.5, 1.5, 0]));
  expect([...tiles.visible]).toEqual([2, 1, 0]);
  expect([...rows.entropy]).toEqual(close([0, Math.log(4) - 0.75 * Math.log(3)]));
});

describe.each(EVERY_TILING)('%s', (_, tiling) => {
  test('measures every form, from single cells to the whole matrix', async () => {
    const bins = [
      [1, 1],
      [4, 2],
      [16, 16],
      [1, 128],
      [1024, 1024],
    ];
    const gpu = kernelsWith(tiling);
    const before = gpu.tilesComputed;
    for (const [index, shape] of [...AWKWARD, ...anyShapes(10, 3)].entries()) {
      const head = randomHead(shape);
      await expectLikeReference(
        head,
        wholeOf(head, ...(bins[index % bins.length] as [number, number])),
        gpu,
      );
    }
    expect(gpu.tilesComputed).toBeGreaterThan(before);
  });
});

test('a view across regions is normalised by whole rows, and computes only its own queries', async () => {
  const head = randomHead({ queries: 3000, keys: 2100, headDim: 8, alibiSlope: 0.01 });
  const view = {
    queries: { start: 2046, end: 2060, bin: 2 },
    keys: { start: 1000, end: 1048, bin: 8 },
  };
  const gpu = kernelsWith();
  const before = gpu.tilesComputed;
  await expectLikeReference(head, view);
  expect(gpu.tilesComputed - before).toBeLessThanOrEqual(
    Math.ceil(2100 / gpu.pipelines.tiling.tile) + 2,
  );
});

test('a NaN shows in its own tile and row', async () => {
  const head = randomHead({ queries: 8, keys: 8, headDim: 2, mask: 'bias' });
  head.bias!.values[8 * 5 + 2] = NaN;
  const { tiles, rows } = await kernelsWith().statistics(head, wholeOf(head, 4, 4));
  expect([...tiles.score].map(Number.isNaN)).toEqual([false, false, true, false]);
  expect(rows.score.findIndex(Number.isNaN)).toBe(5);
});
