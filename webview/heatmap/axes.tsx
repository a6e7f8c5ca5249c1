import { scaleLinear } from 'd3-scale';
import type { JSX } from 'preact';

/** Shows `size` cells from `start`, which need not be whole numbers. */
export interface Axis {
  name: string;
  start: number;
  size: number;
  pixels: number;
  /** In place of a cell's index. Across, only where every cell has room for one. */
  labelOf?: (index: number) => string;
}

const LABEL_PIXELS = 11;

function ticksOf(axis: Axis, spacing: number): { index: number; at: number }[] {
  const { start, size, pixels } = axis;
  const [first, last] = [Math.ceil(start - 0.5), Math.floor(start + size - 0.5)];
  const indices = labelsAll(axis)
    ? Array.from({ length: last - first + 1 }, (_, at) => first + at)
    : scaleLinear([first, last], [0, 1])
        .ticks(Math.max(1, pixels / spacing))
        .filter(Number.isInteger);
  return indices.map((index) => ({ index, at: ((index + 0.5 - start) * pixels) / size }));
}

export function labelsAll({ labelOf, pixels, size }: Omit<Axis, 'name' | 'start'>): boolean {
  return labelOf !== undefined && pixels / size >= LABEL_PIXELS;
}

interface Props extends Record<'rows' | 'columns', Axis> {
  /** The room to the left of the plot. */
  margin?: number;
}

export function Axes({ rows, columns, margin = 52 }: Props): JSX.Element {
  const [width, height] = [columns.pixels, rows.pixels];
  const slanted = labelsAll(columns) ? columns.labelOf : undefined;
  return (
    <g class="axes">
      <rect x={-0.5} y={-0.5} width={width + 1} height={height + 1} />
      {ticksOf(columns, 60).map(({ index, at }) => (
        <g transform={`translate(${at} ${height})`}>
          <line y2={4} />
          {slanted ? (
            <text transform="translate(4 9) rotate(-55)" text-anchor="end">
              {slanted(index)}
            </text>
          ) : (
            <text y={16} text-anchor="middle">
              {index}
            </text>
          )}
        </g>
      ))}
      {ticksOf(rows, 40).map(({ index, at }) => (
        <g transform={`translate(0 ${at})`}>
          <line x2={-4} />
          <text x={-8} dy="0.32em" text-anchor="end">
            {rows.labelOf?.(index) ?? index}
          </text>
        </g>
      ))}
      <text x={width / 2} y={height + (slanted ? 80 : 32)} text-anchor="middle">
        {columns.name}
      </text>
      <text transform={`translate(${10 - margin} ${height / 2}) rotate(-90)`} text-anchor="middle">
        {rows.name}
      </text>
    </g>
  );
}
