import { expect, test } from 'vitest';
import { formatError, formatNumber } from '../../extension/model/format';
import { HeadGrid } from '../../extension/model/heads';
import { spacingAt } from '../../extension/model/precision';

test.each([
  [4e8, '4e8'],
  [-3.4028e38, '-3.4e38'],
  [32, '32'],
  [360.4, '360'],
  [1e10, '1e10'],
  [2.5e-8, '2.5e-8'],
  [0, '0'],
  [-Infinity, '-Inf'],
])('%d reads as %s', (value, text) => {
  expect(formatNumber(value)).toBe(text);
});

test('errors read as percentages while that is clear', () => {
  expect([3e-7, 0.036, 8.43, 3544].map(formatError)).toEqual(['3e-7', '3.6%', '843%', '3544×']);
});

test('spacing is the gap to the next float', () => {
  expect([4e8, 2 ** 29, 1].map((value) => spacingAt(value, 'float32'))).toEqual([32, 64, 2 ** -23]);
  expect(spacingAt(65504, 'float16')).toBe(32);
});

test('grouped and broadcast heads find their matrices, and share a group', () => {
  const [q, kv] = [
    [2, 6, 5, 8],
    [1, 2, 7, 8],
  ];
  const grid = new HeadGrid([q, kv, kv]);
  expect(grid.indicesIn(kv, { sample: 1, head: 4 })).toEqual([0, 1]);
  expect(grid.indicesIn([5, 7], { sample: 1, head: 4 })).toEqual([]);
  expect(grid.headAt(kv, [0, 1, 3, 3])).toEqual({ sample: 0, head: 3 });
  expect(
    grid
      .groups([q, kv, kv])
      .map((group) => group.map(({ sample, head }) => `${sample}${head}`).join(' ')),
  ).toEqual(['00 01 02 10 11 12', '03 04 05 13 14 15']);
});

test.each([
  [[5, 8], 1, 1],
  [[3, 5, 8], 3, 1],
  [[2, 3, 4, 5, 8], 6, 4],
])('shape %j has %d samples of %d heads', (shape, samples, heads) => {
  const grid = new HeadGrid([shape]);
  expect(grid).toMatchObject({ samples, heads });
  expect(grid.all().map((index) => grid.headAt(shape, grid.indicesIn(shape, index)))).toEqual(
    grid.all(),
  );
});
