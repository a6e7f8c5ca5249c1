import { rgb, type RGBColor } from 'd3-color';
import { scaleLinear } from 'd3-scale';

/** Blue against orange survives colour blindness, and leaves magenta and green for NaN and Inf. */
const RAMPS = {
  light: ['#08468b', '#5ba3d0', '#f2f2f2', '#f0a04b', '#9c3d04'],
  dark: ['#a5d8ff', '#2f7fc1', '#26282c', '#c9701c', '#ffd8a0'],
};

export const NAN_COLOUR = '#e0249a';
export const INF_COLOUR = '#19c37d';

const LEVELS = 127;

export function rampOf(isLight: boolean): string[] {
  return RAMPS[isLight ? 'light' : 'dark'];
}

/** Colours for -largest to largest, with zero close to the editor's background. */
export function colourScale(largest: number, isLight: boolean): (value: number) => RGBColor {
  const blend = scaleLinear([-1, -0.5, 0, 0.5, 1], rampOf(isLight));
  const levels = Array.from({ length: 2 * LEVELS + 1 }, (_, level) =>
    rgb(blend(level / LEVELS - 1)),
  );
  const [nan, inf] = [rgb(NAN_COLOUR), rgb(INF_COLOUR)];
  return (value) => {
    if (!Number.isFinite(value)) return Number.isNaN(value) ? nan : inf;
    return levels[LEVELS + Math.round((LEVELS * value) / (largest || 1))];
  };
}
