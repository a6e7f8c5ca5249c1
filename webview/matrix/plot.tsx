/** The matrix on screen, with its mouse and keyboard. */
import type { JSX } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import type { Tokens } from '../../extension/protocol/heatmap';
import type { Overflow } from '../../extension/protocol/pictures';
import { Axes, labelsAll } from '../heatmap/axes';
import { type Mark, MarkOutline, tokenLabels } from '../heatmap/marks';
import { usePalette } from '../hooks';
import { drawMatrix, drawStrips, type Painting, STRIP, stripLeft } from './draw';
import { ARROWS, usePanAndZoom, zoomedByKey } from './pan-and-zoom';
import { Readout } from './readout';
import { stripsOf } from './strips';
import {
  type ByAxis,
  byAxis,
  clamp,
  extentOf,
  positionAt,
  type Region,
  revealing,
  type Viewport,
} from './viewport';

const MARGIN = { left: 52, top: 4, bottom: 46 };
const STRIPS_WIDTH = stripLeft(5);
const TALLEST = 400;
const TOKENS_MARGIN = { left: 112, bottom: 86 };

export function plotWidth(frameWidth: number, tokens: Tokens | undefined): number {
  return Math.max(1, frameWidth - (tokens?.queries ? TOKENS_MARGIN : MARGIN).left - STRIPS_WIDTH);
}

interface Props {
  label: string;
  width: number;
  /** The whole matrix first. */
  paintings: Painting[];
  rebuiltSums: Float64Array | undefined;
  overflow: Overflow | undefined;
  region: Region | undefined;
  mark: Mark | undefined;
  tokens: Tokens | undefined;
  viewport: Viewport;
  onViewport: (viewport: Viewport) => void;
}

export function Plot(props: Props): JSX.Element {
  const { label, width, paintings, rebuiltSums, overflow, region, viewport, onViewport } = props;
  const { mark, tokens } = props;
  const palette = usePalette();
  const canvas = useRef<HTMLCanvasElement>(null);
  const [cursor, setCursor] = useState<{ cell: ByAxis<number>; over?: 'matrix' | 'strips' }>();
  const whole = paintings[0].tiles;
  const strips = useMemo(() => stripsOf(whole, rebuiltSums), [whole, rebuiltSums]);
  const height = Math.min(TALLEST, Math.max(256, width), 32 * viewport.size.queries);
  const pixels = { queries: height, keys: width };
  const extent = extentOf(viewport);
  const ratio = window.devicePixelRatio;
  const [rows, columns] = (['queries', 'keys'] as const).map((axis) => ({
    name: axis === 'keys' ? 'key' : 'query',
    start: viewport.start[axis],
    size: extent[axis],
    pixels: pixels[axis],
    labelOf: tokenLabels(tokens?.[axis]),
  }));
  const { left } = tokens?.queries ? TOKENS_MARGIN : MARGIN;
  const { bottom } = labelsAll(columns) ? TOKENS_MARGIN : MARGIN;

  useLayoutEffect(() => {
    const context = canvas.current?.getContext('2d');
    if (!context) return;
    context.reset();
    context.scale(ratio, ratio);
    drawMatrix(context, paintings, viewport, width, height);
    drawStrips(context, strips, viewport, width, height, palette);
  }, [paintings, strips, viewport, width, height, palette, ratio]);

  const cellAt = (position: ByAxis<number>): ByAxis<number> =>
    byAxis((axis) => clamp(Math.floor(position[axis]), 0, viewport.size[axis] - 1));
  const onScreen = (axis: 'queries' | 'keys', position: number): number =>
    ((position - viewport.start[axis]) * pixels[axis]) / extent[axis];
  const outline = (kind: string, start: ByAxis<number>, size: ByAxis<number>): JSX.Element => (
    <rect
      class={kind}
      x={onScreen('keys', start.keys)}
      y={onScreen('queries', start.queries)}
      width={(size.keys * width) / extent.keys}
      height={(size.queries * height) / extent.queries}
    />
  );
  const tilesAt = (cell: ByAxis<number>): typeof whole =>
    paintings.findLast(({ tiles }) => tiles.contains(cell))?.tiles ?? whole;

  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const step = ARROWS[event.key];
    const point =
      cursor &&
      byAxis((axis) => clamp(onScreen(axis, cursor.cell[axis] + 0.5) / pixels[axis], 0, 1));
    const zoomed = zoomedByKey(viewport, event.key, point);
    if (step) {
      const from = cursor?.cell ?? viewport.start;
      const { queries, keys } = tilesAt(from).view;
      const reach = !cursor ? 0 : event.shiftKey ? 8 : 1;
      const cell = cellAt({
        queries: from.queries + reach * step[0] * queries.bin,
        keys: from.keys + reach * step[1] * keys.bin,
      });
      setCursor({ cell });
      onViewport(revealing(viewport, cell));
    } else if (zoomed) onViewport(zoomed);
    else return;
    event.preventDefault();
  };
  const pointer = usePanAndZoom({
    viewport,
    onViewport,
    pixels,
    onHover(point) {
      const over = point && point.keys < 1 ? 'matrix' : 'strips';
      setCursor(point && { cell: cellAt(positionAt(viewport, point)), over });
    },
  });

  const tiles = cursor && cursor.over !== 'strips' ? tilesAt(cursor.cell) : undefined;
  const around = cursor && tiles?.around(cursor.cell);
  const at =
    cursor && byAxis((axis) => clamp(onScreen(axis, cursor.cell[axis] + 0.5), 0, pixels[axis]));
  return (
    <div class="plot" style={{ height: height + MARGIN.top + bottom }}>
      <canvas
        {...pointer}
        ref={canvas}
        width={Math.round(ratio * (width + STRIPS_WIDTH))}
        height={Math.round(ratio * height)}
        style={{ left, top: MARGIN.top, width: width + STRIPS_WIDTH, height }}
        tabIndex={0}
        role="img"
        aria-label={`${label}. Arrow keys read its values; plus and minus zoom, and 0 shows it whole.`}
        onKeyDown={onKeyDown}
      />
      <svg width="100%" height="100%">
        <g transform={`translate(${left} ${MARGIN.top})`}>
          <Axes rows={rows} columns={columns} margin={left} />
          <g class="axes">
            {strips.map(({ name }, index) => (
              <text
                transform={`translate(${width + stripLeft(index) + STRIP.width / 2 + 4} ${height + 6}) rotate(-70)`}
                text-anchor="end"
              >
                {name}
              </text>
            ))}
          </g>
          {mark && (
            <MarkOutline
              isRow={mark.axis === 'queries'}
              at={onScreen(mark.axis, mark.index)}
              size={pixels[mark.axis] / extent[mark.axis]}
              width={width}
              height={height}
            />
          )}
          <svg width={width} height={height}>
            {overflow && (
              <circle
                class="overflow"
                cx={onScreen('keys', overflow.key + 0.5)}
                cy={onScreen('queries', overflow.query + 0.5)}
                r={7}
              />
            )}
            {region && outline('region', region.start, region.size)}
            {around &&
              outline(
                'cursor',
                byAxis((axis) => around[axis].start),
                byAxis((axis) => around[axis].size),
              )}
          </svg>
        </g>
      </svg>
      {cursor && at && (
        <div
          class="tooltip"
          role="status"
          style={{
            ...(at.queries < height / 2
              ? { top: at.queries + 16 }
              : { bottom: bottom + height - at.queries + 12 }),
            // Shifted by the cursor's share of the width, it stays inside the panel.
            left: `${(100 * at.keys) / width}%`,
            transform: `translateX(${(-100 * at.keys) / width}%)`,
          }}
        >
          <Readout
            cell={cursor.cell}
            tiles={tiles}
            whole={cursor.over === 'matrix' ? undefined : whole}
            rebuiltSums={rebuiltSums}
            tokens={tokens}
          />
        </div>
      )}
    </div>
  );
}
