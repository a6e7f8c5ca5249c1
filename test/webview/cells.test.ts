import fc from 'fast-check';
import { expect, test } from 'vitest';
import { exactly, pool } from '../../webview/heatmap/cells';
import { colourScale, PALETTES, positionScale } from '../../webview/heatmap/colours';

test('a lone NaN survives pooling, ahead of Inf, and the cell still points at it', () => {
  const values = new Float64Array(5000 * 4).fill(1);
  values[3210 * 4 + 1] = Infinity;
  values[3211 * 4 + 1] = NaN;
  const { rows, sources } = pool(values, { rows: 5000, columns: 4 }, 100, 600);
  expect(rows).toBe(100);
  expect([...sources].filter((source) => values[source] !== 1)).toEqual([3211 * 4 + 1]);
});

test('the text of a value reads back as that value', () => {
  expect([Math.fround(0.1), NaN, -Infinity, 0].map(exactly)).toEqual(['0.1', 'NaN', '-Inf', '0']);
  const roundTrips = fc.property(
    fc.float({ noNaN: true, noDefaultInfinity: true }),
    (value) => Math.fround(Number(exactly(value))) === value,
  );
  fc.assert(roundTrips, { seed: 1, numRuns: 2000 });
});

test.each([false, true])('no finite value takes the colour of NaN or Inf (log: %s)', (isLog) => {
  for (const palette of Object.values(PALETTES)) {
    const colourOf = colourScale(positionScale(3e38, isLog), palette);
    const finite = new Set(
      Array.from({ length: 2001 }, (_, step) => colourOf(3e38 * (step / 1000 - 1)).formatHex()),
    );
    const special = [NaN, Infinity].map((value) => colourOf(value).formatHex());
    expect(special).toEqual([palette.nan, palette.inf]);
    expect(special.filter((colour) => finite.has(colour))).toEqual([]);
  }
});
