import { rgb, type RGBColor } from 'd3-color';
import { scaleLinear, scaleSymlog } from 'd3-scale';

export interface Palette {
  /** From the most negative value to the most positive, with zero close to the background. */
  ramp: string[];
  nan: string;
  inf: string;
  hidden: string;
  bar: string;
}

/** Blue and orange are colour-blind safe, and leave violet, black and white for NaN and Inf. */
export const PALETTES = {
  light: {
    ramp: ['#1565b8', '#74b3dd', '#f2f2f2', '#f5b05f', '#c2510a'],
    nan: '#8800ff',
    inf: '#000000',
    hidden: '#b9bcc2',
    bar: '#7b818c',
  },
  dark: {
    ramp: ['#62b6ff', '#2a6aa3', '#26282c', '#a8601c', '#ffab40'],
    nan: '#cc00ff',
    inf: '#ffffff',
    hidden: '#54575e',
    bar: '#9299a5',
  },
} satisfies Record<string, Palette>;

const LEVELS = 127;
const LOG_DECADES = 6;

/** Takes -largest to -1 and largest to 1. */
export type Position = ((value: number) => number) & { invert(position: number): number };

export function positionScale(largest: number, isLog: boolean): Position {
  const end = largest || 1;
  const scale = isLog ? scaleSymlog().constant(end / 10 ** LOG_DECADES) : scaleLinear();
  return scale.domain([-end, end]).range([-1, 1]).clamp(true);
}

export function colourScale(position: Position, palette: Palette): (value: number) => RGBColor {
  const blend = scaleLinear([-1, -0.5, 0, 0.5, 1], palette.ramp);
  const levels = Array.from({ length: 2 * LEVELS + 1 }, (_, level) =>
    rgb(blend(level / LEVELS - 1)),
  );
  const [nan, inf] = [rgb(palette.nan), rgb(palette.inf)];
  return (value) => {
    if (!Number.isFinite(value)) return Number.isNaN(value) ? nan : inf;
    return levels[LEVELS + Math.round(LEVELS * position(value))];
  };
}
