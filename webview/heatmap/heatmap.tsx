import type { JSX } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import { usePalette, useWidth } from '../hooks';
import { clamp } from '../matrix/viewport';
import { Axes } from './axes';
import { exactly, type Layer, type Matrix, pool, summarise } from './cells';
import { colourScale, positionScale } from './colours';
import { Legend } from './legend';

export const LAYER_NAMES: Record<Layer, string> = {
  measured: 'PyTorch',
  replayed: 'Replay',
  error: 'Error',
};

const MARGIN = { left: 52, right: 8, top: 4, bottom: 38 };
export const ARROWS: Partial<Record<string, [number, number]>> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};

interface Props {
  matrix: Matrix;
  layer: Layer;
  values: Float64Array;
  isLog: boolean;
  name: string;
  rowsAre: 'query' | 'key';
  columnsAre: string;
  layerNames?: Record<Layer, string>;
}

export function Heatmap(props: Props): JSX.Element {
  const { matrix, layer, values, isLog, name, rowsAre, columnsAre } = props;
  const { layerNames = LAYER_NAMES } = props;
  const [frame, frameWidth] = useWidth();
  const canvas = useRef<HTMLCanvasElement>(null);
  const palette = usePalette();
  const [cursor, setCursor] = useState<{ row: number; column: number }>();
  const width = Math.max(1, frameWidth - MARGIN.left - MARGIN.right);
  const height = matrix.rows <= 64 ? matrix.rows * Math.min(24, Math.ceil(200 / matrix.rows)) : 320;
  const summary = useMemo(() => summarise(values), [values]);
  const position = useMemo(() => positionScale(summary.largest, isLog), [summary, isLog]);
  const grid = useMemo(() => pool(values, matrix, height, width), [values, matrix, height, width]);

  useLayoutEffect(() => {
    const colourOf = colourScale(position, palette);
    const image = new ImageData(grid.columns, grid.rows);
    grid.sources.forEach((source, cell) => {
      const { r, g, b } = colourOf(values[source]);
      image.data.set([r, g, b, 255], 4 * cell);
    });
    canvas.current?.getContext('2d')?.putImageData(image, 0, 0);
  }, [grid, values, position, palette]);

  const moveTo = (row: number, column: number): void => {
    const within = (index: number, count: number): number => clamp(Math.floor(index), 0, count - 1);
    setCursor({ row: within(row, grid.rows), column: within(column, grid.columns) });
  };
  const leave = (): void => {
    setCursor(undefined);
  };
  const [cellWidth, cellHeight] = [width / grid.columns, height / grid.rows];
  const source = cursor && grid.sources.at(cursor.row * grid.columns + cursor.column);
  const isPooled = grid.sources.length < values.length;

  return (
    <figure class="heatmap">
      <div ref={frame} class="plot" style={{ height: height + MARGIN.top + MARGIN.bottom }}>
        <canvas
          ref={canvas}
          width={grid.columns}
          height={grid.rows}
          style={{ left: MARGIN.left, top: MARGIN.top, width, height }}
          tabIndex={0}
          role="img"
          aria-label={`${name}, ${layerNames[layer]}: ${matrix.rows} by ${matrix.columns}. Arrow keys read its values.`}
          onPointerMove={({ offsetX, offsetY }) => {
            moveTo(offsetY / cellHeight, offsetX / cellWidth);
          }}
          onPointerLeave={leave}
          onBlur={leave}
          onKeyDown={(event) => {
            const step = ARROWS[event.key];
            if (!step) return;
            event.preventDefault();
            moveTo(cursor ? cursor.row + step[0] : 0, cursor ? cursor.column + step[1] : 0);
          }}
        />
        <svg width="100%" height="100%">
          <g transform={`translate(${MARGIN.left} ${MARGIN.top})`}>
            <Axes
              rows={{ name: rowsAre, start: 0, size: matrix.rows, pixels: height }}
              columns={{ name: columnsAre, start: 0, size: matrix.columns, pixels: width }}
            />
            {cursor && (
              <rect
                class="cursor"
                x={cursor.column * cellWidth}
                y={cursor.row * cellHeight}
                width={cellWidth}
                height={cellHeight}
              />
            )}
          </g>
        </svg>
        {cursor && source !== undefined && (
          <div
            class="tooltip"
            role="status"
            style={{
              top: MARGIN.top + (cursor.row + 1) * cellHeight + 8,
              ...(cursor.column < grid.columns / 2
                ? { left: MARGIN.left + cursor.column * cellWidth }
                : { right: MARGIN.right + width - (cursor.column + 1) * cellWidth }),
            }}
          >
            <strong>
              {name}: {rowsAre} {Math.floor(source / matrix.columns)},{' '}
              {columnsAre === 'key' ? 'key' : 'dim'} {source % matrix.columns}
            </strong>
            <table>
              {(['measured', 'replayed', 'error'] as const).map(
                (each) =>
                  matrix.layers[each] && (
                    <tr>
                      <td>{layerNames[each]}</td>
                      <td class="number">{exactly(matrix.layers[each][source])}</td>
                    </tr>
                  ),
              )}
            </table>
          </div>
        )}
      </div>
      <Legend scale={{ summary, position }} />
      {isPooled && (
        <p class="remark">Values outnumber pixels, so each pixel shows its largest, or its NaN.</p>
      )}
    </figure>
  );
}
