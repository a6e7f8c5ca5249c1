import { lab, rgb, type RGBColor } from 'd3-color';
import { expect, test } from 'vitest';
import { colourScale, PALETTES, positionScale } from '../../webview/heatmap/colours';

/** On linear RGB, at full severity: Machado, Oliveira and Fernandes (2009). */
const VISIONS = {
  typical: [1, 0, 0, 0, 1, 0, 0, 0, 1],
  protanopia: [
    0.152286, 1.052583, -0.204868, 0.114503, 0.786281, 0.099216, -0.003882, -0.048116, 1.051998,
  ],
  deuteranopia: [
    0.367322, 0.860646, -0.227968, 0.280085, 0.672501, 0.047413, -0.01182, 0.04294, 0.968881,
  ],
  tritanopia: [
    1.255528, -0.076749, -0.178779, -0.078411, 0.930809, 0.147602, 0.004733, 0.691367, 0.3039,
  ],
};
/** In CIELAB, where about 2 is just noticeable. */
const APART = 20;

function seen({ r, g, b }: RGBColor, matrix: number[]) {
  const linear = [r, g, b]
    .map((value) => value / 255)
    .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
  const [red, green, blue] = [0, 3, 6]
    .map((row) => linear.reduce((sum, value, column) => sum + value * matrix[row + column], 0))
    .map((value) => Math.min(1, Math.max(0, value)))
    .map(
      (value) => 255 * (value <= 0.0031308 ? 12.92 * value : 1.055 * value ** (1 / 2.4) - 0.055),
    );
  return lab(rgb(red, green, blue));
}

const cases = Object.entries(PALETTES).flatMap(([theme, palette]) =>
  Object.entries(VISIONS).map(([vision, matrix]) => ({ theme, vision, palette, matrix })),
);

test.each(cases)(
  'on $theme with $vision, NaN, Inf and the signs stay apart',
  ({ palette, matrix }) => {
    const colourOf = colourScale(positionScale(1, false), palette);
    const distance = (one: RGBColor, other: RGBColor) => {
      const [a, b] = [seen(one, matrix), seen(other, matrix)];
      return Math.hypot(a.l - b.l, a.a - b.a, a.b - b.b);
    };
    const finite = Array.from({ length: 101 }, (_, at) => colourOf(at / 50 - 1));
    const [nan, inf, hidden] = [colourOf(NaN), colourOf(Infinity), rgb(palette.hidden)];
    const nearest = (colour: RGBColor, others: RGBColor[]) =>
      Math.min(...others.map((other) => distance(colour, other)));
    expect(nearest(nan, [...finite, inf, hidden])).toBeGreaterThan(APART);
    expect(nearest(inf, [...finite, hidden])).toBeGreaterThan(APART);
    for (const size of [0.25, 0.5, 1])
      expect(distance(colourOf(-size), colourOf(size))).toBeGreaterThan(APART);
  },
);
