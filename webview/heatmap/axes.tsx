import { scaleLinear } from 'd3-scale';
import type { JSX } from 'preact';

/** Shows `size` cells from `start`, which need not be whole numbers. */
export interface Axis {
  name: string;
  start: number;
  size: number;
  pixels: number;
}

function ticksOf({ start, size, pixels }: Axis, spacing: number): { index: number; at: number }[] {
  return scaleLinear([Math.ceil(start - 0.5), Math.floor(start + size - 0.5)], [0, 1])
    .ticks(Math.max(1, pixels / spacing))
    .filter(Number.isInteger)
    .map((index) => ({ index, at: ((index + 0.5 - start) * pixels) / size }));
}

export function Axes({ rows, columns }: Record<'rows' | 'columns', Axis>): JSX.Element {
  const [width, height] = [columns.pixels, rows.pixels];
  return (
    <g class="axes">
      <rect x={-0.5} y={-0.5} width={width + 1} height={height + 1} />
      {ticksOf(columns, 60).map(({ index, at }) => (
        <g transform={`translate(${at} ${height})`}>
          <line y2={4} />
          <text y={16} text-anchor="middle">
            {index}
          </text>
        </g>
      ))}
      {ticksOf(rows, 40).map(({ index, at }) => (
        <g transform={`translate(0 ${at})`}>
          <line x2={-4} />
          <text x={-7} dy="0.32em" text-anchor="end">
            {index}
          </text>
        </g>
      ))}
      <text x={width / 2} y={height + 32} text-anchor="middle">
        {columns.name}
      </text>
      <text transform={`translate(-43 ${height / 2}) rotate(-90)`} text-anchor="middle">
        {rows.name}
      </text>
    </g>
  );
}
