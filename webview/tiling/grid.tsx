/** The tiles, with the operands along their edges. */
import type { JSX } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import { formatNumber, grouped } from '../../extension/model/format';
import {
  type Axis,
  countOf,
  type GridTile,
  heldIn,
  type Sizes,
  type Window,
} from '../../extension/model/tiles/schedule';
import { Axes } from '../heatmap/axes';
import { ARROWS } from '../matrix/pan-and-zoom';
import { useWidth } from '../hooks';
import type { Painting } from '../matrix/draw';
import { type Layer, LAYERS } from '../matrix/tiles';
import { byAxis, clamp } from '../matrix/viewport';
import { aheadOf, operandsOf, rowsOf, type Schedule } from './operands';
import { kindOf, KINDS } from './tile-counts';

const STRIP = { size: 12, pitch: 16 };
const MARGIN = { left: 52, top: 2 * STRIP.pitch + 4, right: 2 * STRIP.pitch + 24, bottom: 38 };
const LARGEST = 480;

interface Props extends Schedule {
  painting: Painting | undefined;
  layer: Layer | undefined;
  /** What a click does. */
  action: string;
  onPick: (tile: GridTile) => void;
}

export function Grid(props: Props): JSX.Element {
  const { window, unit, grid, visits, at, phase, painting, layer, action, onPick } = props;
  const { start, end, tile } = window;
  const [frame, frameWidth] = useWidth();
  const canvas = useRef<HTMLCanvasElement>(null);
  const [cursor, setCursor] = useState<Sizes>();
  const count = byAxis((axis) => countOf(window, axis));
  // A ragged tile is drawn whole, with the part that hangs over hatched.
  const cells = byAxis((axis) => count[axis] * tile[axis]);
  const width = clamp(frameWidth - MARGIN.left - MARGIN.right, 1, LARGEST);
  const height = Math.round(clamp((width * cells.queries) / cells.keys, width / 3, width));
  const pixels = { queries: height, keys: width };
  const side = byAxis((axis) => pixels[axis] / count[axis]);
  const place = (axis: Axis, cell: number): number =>
    ((cell - start[axis]) * pixels[axis]) / cells[axis];
  const box = (each: Sizes): Record<'x' | 'y' | 'width' | 'height', number> => ({
    x: place('keys', each.keys),
    y: place('queries', each.queries),
    width: side.keys,
    height: side.queries,
  });
  const rulings = (step: Sizes): string => {
    const edges = (axis: Axis): number[] =>
      Array.from({ length: Math.ceil(cells[axis] / step[axis]) }, (_, index) =>
        place(axis, start[axis] + index * step[axis]),
      );
    return [
      ...edges('queries').map((y) => `M0 ${y}H${width}`),
      ...edges('keys').map((x) => `M${x} 0V${height}`),
    ].join('');
  };
  const shapes = useMemo(
    () =>
      Object.keys(KINDS).map((kind) => {
        const own = grid.filter((each) => kindOf(each) === kind).map(box);
        const outline = own.map(
          ({ x, y }) => `M${x} ${y}h${side.keys}v${side.queries}h${-side.keys}z`,
        );
        return <path class={`tile-${kind}`} d={outline.join('')} />;
      }),
    [grid, width, height],
  );
  useLayoutEffect(() => {
    if (painting) canvas.current?.getContext('2d')?.drawImage(painting.image, 0, 0);
  }, [painting]);

  const current = visits.at(at);
  const ahead = aheadOf(props);
  const held = heldIn(phase);
  const strip = (axis: Axis, name: string, index: number): JSX.Element => {
    const isAbove = axis === 'keys';
    const across = isAbove ? -MARGIN.top + index * STRIP.pitch : width + 6 + index * STRIP.pitch;
    const band = (from: number, length: number): object =>
      isAbove
        ? { x: from, y: across, width: length, height: STRIP.size }
        : { x: across, y: from, width: STRIP.size, height: length };
    const part = (each: GridTile): object => band(place(axis, each[axis]), side[axis]);
    return (
      <g class={`operand operand-${name}`}>
        <rect class="buffer" {...band(0, pixels[axis])} />
        {axis !== held &&
          ahead.map((each) => <rect class={`buffer-${name} ahead`} {...part(each)} />)}
        {current && <rect class={`buffer-${name} present`} {...part(current)} />}
        <text
          class="label"
          {...(isAbove ? { x: -6, y: across + 10 } : { x: across + 6, y: height + 13 })}
          text-anchor={isAbove ? 'end' : 'middle'}
        >
          {name}
        </text>
      </g>
    );
  };

  const tileAt = (index: Sizes): GridTile | undefined =>
    grid.at(index.queries * count.keys + index.keys);
  const moveTo = (index: Sizes): Sizes => {
    const inside = byAxis((axis) => clamp(Math.floor(index[axis]), 0, count[axis] - 1));
    setCursor(inside);
    return inside;
  };
  const pointTo = (event: MouseEvent & { currentTarget: Element }): Sizes => {
    const { clientX, clientY, currentTarget } = event;
    const { left, top } = currentTarget.getBoundingClientRect();
    return moveTo({ queries: (clientY - top) / side.queries, keys: (clientX - left) / side.keys });
  };
  const pick = (index: Sizes | undefined): void => {
    const picked = index && tileAt(index);
    if (picked) onPick(picked);
  };
  const onKeyDown = (event: KeyboardEvent): void => {
    const step = ARROWS[event.key];
    if (step)
      moveTo({
        queries: (cursor?.queries ?? -step[0]) + step[0],
        keys: (cursor?.keys ?? -step[1]) + step[1],
      });
    else if (event.key === 'Enter') pick(cursor);
    else return;
    event.preventDefault();
  };
  const pointed = cursor && tileAt(cursor);
  const limit = byAxis((axis) => place(axis, end[axis]));
  return (
    <div ref={frame}>
      <div class="tile-grid" style={{ height: MARGIN.top + height + MARGIN.bottom }}>
        {painting && (
          <canvas
            ref={canvas}
            width={count.keys}
            height={count.queries}
            style={{ left: MARGIN.left, top: MARGIN.top, width, height }}
          />
        )}
        <svg width="100%" height="100%">
          <g transform={`translate(${MARGIN.left} ${MARGIN.top})`}>
            {!painting && shapes}
            {Math.min(side.queries, side.keys) >= 5 && (
              <path class="tile-edges" d={rulings(tile)} />
            )}
            {unit && pixels.keys * unit.keys >= 10 * cells.keys && (
              <path class="unit-edges" d={rulings(unit)} />
            )}
            <path
              class="gap"
              d={`M${limit.keys} 0H${width}V${height}H0V${limit.queries}H${limit.keys}z`}
            />
            <Axes
              rows={{ name: 'query', start: start.queries, size: cells.queries, pixels: height }}
              columns={{ name: 'key', start: start.keys, size: cells.keys, pixels: width }}
            />
            {(['queries', 'keys'] as const).map((axis) =>
              operandsOf(axis, phase).map((name, index) => strip(axis, name, index)),
            )}
            {current && (
              <rect
                class="program"
                {...box(current)}
                {...(held === 'keys' ? { y: 0, height } : { x: 0, width })}
              />
            )}
            {ahead.map((each) => (
              <rect class="next" {...box(each)} />
            ))}
            {current && <rect class="active" {...box(current)} />}
            {pointed && <rect class="cursor" {...box(pointed)} />}
            <rect
              class="catcher"
              width={width}
              height={height}
              tabindex={0}
              onKeyDown={onKeyDown}
              role="img"
              aria-label={`The tiles. Arrow keys read one, and Enter is to ${action}.`}
              onPointerMove={pointTo}
              onPointerLeave={() => {
                setCursor(undefined);
              }}
              onClick={(event) => {
                pick(pointTo(event));
              }}
            />
          </g>
        </svg>
      </div>
      <p class="readout" role="status">
        {pointed ? describe(pointed, window, painting, layer) : `Click a tile to ${action}.`}
      </p>
    </div>
  );
}

function describe(
  pointed: GridTile,
  { tile, end }: Window,
  painting: Painting | undefined,
  layer: Layer | undefined,
): string {
  const { visible, cells, isRagged } = pointed;
  const rows = byAxis((axis) => rowsOf(pointed[axis], tile[axis], end[axis]));
  const value = layer && painting?.tiles.tile(pointed)[layer];
  return [
    `Queries ${rows.queries}, keys ${rows.keys}: ${KINDS[kindOf(pointed)]}${isRagged ? ', ragged' : ''}.`,
    `${grouped(visible)} of ${grouped(cells)} cells are visible.`,
    ...(layer && value !== undefined && visible > 0
      ? [`${LAYERS[layer].name}: ${formatNumber(value, 3)}.`]
      : []),
  ].join(' ');
}
