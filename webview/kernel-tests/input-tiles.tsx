/** One input's scores cut into tiles, with the rows that came out wrong beside them. */
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { rowsOf } from '../../extension/model/kernel-input';
import type { ResultName, Sweep, SweptInput } from '../../extension/protocol/kernel-tests';
import { TENSOR_NAMES } from '../../extension/text/names';
import { Dropdown, optionsOf } from '../controls';
import { Failure } from '../failure';
import { Hatches, Key } from '../hatches';
import { unpackFloats } from '../heatmap/cells';
import { usePicture } from '../pictures';
import type { ViewProps } from '../view';

const SIZES = [16, 32, 64, 128];
const SIDE = 340;
const MARGIN = { left: 44, top: 34, bar: 12 };
const BY_QUERY: ResultName[] = ['out', 'dq'];
const BY_KEY: ResultName[] = ['dk', 'dv'];

export function InputTiles({
  sweep,
  swept,
  selection,
}: ViewProps & { sweep: Sweep; swept: SweptInput }): JSX.Element {
  const { call, finding } = selection;
  const ruled = Number(/multiple of (\d+)/.exec(finding?.evidence.when ?? '')?.[1]);
  // Statistics come in bins whose size is a power of two.
  const sizes = [...new Set([...SIZES, ...sweep.tiles])]
    .filter((size) => Number.isInteger(Math.log2(size)))
    .sort((a, b) => a - b);
  const [tile, setTile] = useState(
    [ruled, ...sweep.tiles].find((size) => sizes.includes(size)) ?? 64,
  );
  const [queries, keys] = [rowsOf(swept.input, 'queries'), rowsOf(swept.input, 'keys')];
  const [rows, columns] = [queries, keys].map((length) => Math.ceil(length / tile));
  const view = {
    queries: { start: 0, end: queries, bin: tile },
    keys: { start: 0, end: keys, bin: tile },
  };
  const answer = usePicture(
    'matrix',
    call && { call: call.call, sample: call.worst.sample, head: call.worst.head, view },
  );
  const visible =
    answer.picture && !answer.isLoading ? unpackFloats(answer.picture.tiles.visible) : undefined;
  const unit = Math.min(SIDE / Math.max(rows, columns), 120) / tile;
  const [width, height] = [columns, rows].map((count) => count * tile * unit);
  const every = Math.ceil(28 / (tile * unit));
  const edges = (count: number): number[] =>
    Array.from({ length: count + 1 }, (_, at) => at * tile).filter((_, at) => at % every === 0);
  const bars = (roles: ResultName[], isByKey: boolean): JSX.Element[] =>
    roles.map((role, at) => {
      const start = (isByKey ? height : width) + 8 + at * (MARGIN.bar + 6);
      const box = (first: number, count: number): Record<'x' | 'y' | 'width' | 'height', number> =>
        isByKey
          ? { x: first * unit, y: start, width: Math.max(2, count * unit), height: MARGIN.bar }
          : { x: start, y: first * unit, width: MARGIN.bar, height: Math.max(2, count * unit) };
      return (
        <g>
          <rect class="right" {...box(0, isByKey ? keys : queries)} />
          {swept.wrongRows?.[role]?.map(([first, last]) => (
            <rect class="wrong-rows" {...box(first, last - first + 1)}>
              <title>{`Rows ${first} to ${last} of ${TENSOR_NAMES[role]} are wrong`}</title>
            </rect>
          ))}
          <text
            x={isByKey ? -6 : start + MARGIN.bar / 2}
            y={isByKey ? start + 10 : -18}
            text-anchor={isByKey ? 'end' : 'middle'}
          >
            {role === 'out' ? 'out' : TENSOR_NAMES[role]}
          </text>
        </g>
      );
    });
  return (
    <section class="layout input-tiles">
      <Hatches />
      <div class="toolbar">
        <Dropdown
          label="Tile size"
          value={tile}
          options={optionsOf(sizes, String)}
          onChange={setTile}
        />
      </div>
      <Failure {...answer} />
      <svg
        viewBox={`${-MARGIN.left} ${-MARGIN.top} ${width + MARGIN.left + 56} ${height + MARGIN.top + 48}`}
        width={width + MARGIN.left + 56}
        role="img"
        aria-label={`${rows} by ${columns} tiles of ${queries} queries and ${keys} keys`}
      >
        <rect class="gap" width={width} height={height} />
        {Array.from({ length: rows * columns }, (_, at) => {
          const [top, left] = [Math.floor(at / columns) * tile, (at % columns) * tile];
          const [tall, wide] = [Math.min(tile, queries - top), Math.min(tile, keys - left)];
          const count = visible?.[at];
          const kind =
            count === undefined
              ? 'right'
              : count === 0
                ? 'hidden'
                : count < tall * wide
                  ? 'masked'
                  : 'shown';
          return (
            <g>
              <title>{`Queries ${top} to ${top + tall - 1}, keys ${left} to ${left + wide - 1}${count === undefined ? '' : `: ${count} visible`}`}</title>
              <rect
                class={kind}
                x={left * unit}
                y={top * unit}
                width={wide * unit}
                height={tall * unit}
              />
              <rect
                class="edge"
                x={left * unit}
                y={top * unit}
                width={tile * unit}
                height={tile * unit}
              />
            </g>
          );
        })}
        <text y={-20}>keys →</text>
        <text transform="translate(-34 0) rotate(-90)" text-anchor="end">
          ← queries
        </text>
        {edges(columns).map((key) => (
          <text x={key * unit} y={-5} text-anchor="middle">
            {key}
          </text>
        ))}
        {edges(rows)
          .slice(1)
          .map((query) => (
            <text x={-5} y={query * unit + 3} text-anchor="end">
              {query}
            </text>
          ))}
        {swept.state !== 'refused' && [
          ...bars(BY_QUERY, false),
          ...(call?.hasBackward ? bars(BY_KEY, true) : []),
        ]}
      </svg>
      <p class="sweep-keys">
        <Key kind="shown">All visible</Key>
        <Key kind="masked">Partly masked</Key>
        <Key kind="hidden">All masked</Key>
        <Key kind="gap">Past the end</Key>
        <Key kind="wrong-rows">Wrong rows, in any head</Key>
      </p>
    </section>
  );
}
