/** A matrix of coloured cells that can be zoomed, read and picked, by mouse and keyboard. */
import type { RGBColor } from 'd3-color';
import type { ComponentChildren, JSX } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import { useWidth } from '../hooks';
import { ARROWS, usePanAndZoom, zoomedByKey } from '../matrix/pan-and-zoom';
import { type ByAxis, byAxis, clamp, extentOf, revealing, type Viewport } from '../matrix/viewport';
import { Axes } from './axes';
import { pool } from './cells';

const MARGIN = { right: 8, top: 6, bottom: 38 };

export interface Cell {
  row: number;
  column: number;
}

/** Where cells are on the screen, in pixels. */
export interface Geometry {
  x: (column: number) => number;
  y: (row: number) => number;
  cellWidth: number;
  cellHeight: number;
  width: number;
  height: number;
}

interface Props {
  label: string;
  /** Row-major. The viewport has their size, with the rows as its queries. */
  values: Float64Array;
  colourOf: (value: number) => RGBColor;
  viewport: Viewport;
  onViewport: (viewport: Viewport) => void;
  height: number;
  widestCell?: number;
  /** For the rows' labels. */
  margin: number;
  rowsAre: string;
  columnsAre: string;
  labelOfRow?: (row: number) => string;
  readout: (cell: Cell) => ComponentChildren;
  overlay?: (geometry: Geometry) => ComponentChildren;
  /** Where the arrow keys start. */
  picked?: Cell;
  onPick?: (cell: Cell) => void;
}

export function CellPlot(props: Props): JSX.Element {
  const { label, values, colourOf, viewport, onViewport, height, margin, picked, onPick } = props;
  const [frame, frameWidth] = useWidth();
  const canvas = useRef<HTMLCanvasElement>(null);
  const [cursor, setCursor] = useState<Cell>();
  const { size } = viewport;
  const room = Math.max(1, frameWidth - margin - MARGIN.right);
  const width = Math.min(room, size.keys * (props.widestCell ?? Infinity));
  const count = byAxis((axis) => Math.round(extentOf(viewport)[axis]));
  const start = byAxis((axis) =>
    Math.min(Math.round(viewport.start[axis]), size[axis] - count[axis]),
  );
  const grid = useMemo(() => {
    const window = {
      top: start.queries,
      left: start.keys,
      rows: count.queries,
      columns: count.keys,
    };
    return pool(values, { rows: size.queries, columns: size.keys }, height, width, window);
  }, [values, height, width, size.keys, start.queries, start.keys, count.queries, count.keys]);

  useLayoutEffect(() => {
    const image = new ImageData(grid.columns, grid.rows);
    const { data } = image;
    grid.sources.forEach((source, cell) => {
      const { r, g, b, opacity } = colourOf(values[source]);
      data[4 * cell] = r;
      data[4 * cell + 1] = g;
      data[4 * cell + 2] = b;
      data[4 * cell + 3] = 255 * opacity;
    });
    canvas.current?.getContext('2d')?.putImageData(image, 0, 0);
  }, [grid, colourOf]);

  const [cellWidth, cellHeight] = [width / count.keys, height / count.queries];
  const x = (column: number): number => (column - start.keys) * cellWidth;
  const y = (row: number): number => (row - start.queries) * cellHeight;
  /** Where a pixel has several, it is the one that the pixel shows. */
  const cellAt = ({ queries, keys }: ByAxis<number>): Cell => {
    const row = clamp(Math.floor(queries * grid.rows), 0, grid.rows - 1);
    const column = clamp(Math.floor(keys * grid.columns), 0, grid.columns - 1);
    const source = grid.sources[row * grid.columns + column];
    return { row: Math.floor(source / size.keys), column: source % size.keys };
  };
  const pointer = usePanAndZoom({
    viewport,
    onViewport,
    pixels: { queries: height, keys: width },
    onHover(point) {
      setCursor(point && cellAt(point));
    },
    onPick:
      onPick &&
      ((point) => {
        onPick(cellAt(point));
      }),
  });
  const shown =
    cursor && cursor.row < size.queries && cursor.column < size.keys ? cursor : undefined;

  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const step = ARROWS[event.key];
    const point = shown && {
      queries: y(shown.row + 0.5) / height,
      keys: x(shown.column + 0.5) / width,
    };
    const zoomed = zoomedByKey(viewport, event.key, point);
    if (step) {
      const from = shown ?? picked ?? { row: start.queries, column: start.keys };
      const reach = !shown ? 0 : event.shiftKey ? 8 : 1;
      const row = clamp(from.row + reach * step[0], 0, size.queries - 1);
      const column = clamp(from.column + reach * step[1], 0, size.keys - 1);
      setCursor({ row, column });
      onViewport(revealing(viewport, { queries: row, keys: column }));
    } else if (zoomed) onViewport(zoomed);
    else if (shown && onPick && ['Enter', ' '].includes(event.key)) onPick(shown);
    else return;
    event.preventDefault();
  };

  const share = shown && clamp((margin + x(shown.column)) / frameWidth, 0, 1);
  return (
    <div ref={frame} class="plot" style={{ height: height + MARGIN.top + MARGIN.bottom }}>
      <canvas
        {...pointer}
        ref={canvas}
        width={grid.columns}
        height={grid.rows}
        style={{ left: margin, top: MARGIN.top, width, height }}
        tabIndex={0}
        role="img"
        aria-label={`${label}. Arrow keys read its values${onPick ? ', Enter picks one' : ''}, and plus and minus zoom.`}
        onKeyDown={onKeyDown}
      />
      <svg width="100%" height="100%">
        <g transform={`translate(${margin} ${MARGIN.top})`}>
          <Axes
            margin={margin}
            rows={{
              name: props.rowsAre,
              start: start.queries,
              size: count.queries,
              pixels: height,
              labelOf: props.labelOfRow,
            }}
            columns={{ name: props.columnsAre, start: start.keys, size: count.keys, pixels: width }}
          />
          {props.overlay?.({ x, y, cellWidth, cellHeight, width, height })}
          {shown && (
            <rect
              class="cursor"
              x={x(shown.column)}
              y={y(shown.row)}
              width={Math.max(1, cellWidth)}
              height={Math.max(1, cellHeight)}
            />
          )}
        </g>
      </svg>
      {shown && share !== undefined && (
        <div
          class="tooltip"
          role="status"
          // Shifted by the cursor's share of the width, it stays inside the panel.
          style={{
            top: MARGIN.top + y(shown.row + 1) + 8,
            left: `${100 * share}%`,
            transform: `translateX(${-100 * share}%)`,
          }}
        >
          {props.readout(shown)}
        </div>
      )}
    </div>
  );
}
