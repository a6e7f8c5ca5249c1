/** A stacked bar of buffers and their stages, against a limit. */
import type { JSX } from 'preact';
import { grouped } from '../../extension/model/format';
import { byName, type NamedBytes } from '../../extension/model/tiles/buffers';
import { Key } from '../hatches';
import { useWidth } from '../hooks';

const [TOP, HEIGHT, BOTTOM] = [18, 30, 24];
const KINDS = ['Q', 'K', 'V', 'dO', 'bias', 'P', 'dS', 'rows', 'scratch'];

interface Props {
  footprint: { bytes: number; low: number; high: number; buffers: NamedBytes[] };
  limit: number;
  owner: string;
}

export function singleBuffer(name: string, bytes: number): Props['footprint'] {
  return { bytes, low: bytes, high: bytes, buffers: [{ name, bytes }] };
}

export function BufferBar({ footprint, limit, owner }: Props): JSX.Element {
  const { bytes, low, high, buffers } = footprint;
  const [frame, width] = useWidth();
  const x = (at: number): number => (at * Math.max(0, width - 2)) / Math.max(limit, high) + 1;
  const totals = byName(buffers);
  const kindOf = (name: string): string =>
    `buffer-${KINDS.includes(name) ? name : KINDS[totals.findIndex((each) => each.name === name)]}`;
  const anchored = (at: number): object => ({
    x: x(at),
    'text-anchor': x(at) > width / 2 ? 'end' : 'start',
  });
  let end = 0;
  const over = bytes > limit ? `, ${grouped(bytes - limit)} too many` : '';
  return (
    <div ref={frame} class="buffer-bar">
      <svg
        width={width}
        height={TOP + HEIGHT + BOTTOM}
        role="img"
        aria-label={`${grouped(bytes)} bytes against a limit of ${grouped(limit)}`}
      >
        <rect class="buffer" x={1} y={TOP} width={x(limit) - 1} height={HEIGHT} />
        {buffers.map(({ name, bytes: size, stage }) => {
          const [left, right] = [x(end), x((end += size))];
          const isStaged = stage && totals.some((each) => each.name === name && each.copies > 1);
          const label = isStaged ? `${name} ${stage}` : name;
          return (
            <g class="segment">
              <title>{`${name}${isStaged ? `, stage ${stage}` : ''}: ${grouped(size)} bytes`}</title>
              <rect class={kindOf(name)} x={left} y={TOP} width={right - left} height={HEIGHT} />
              {right - left > 7 * label.length + 2 && (
                <text class="on-colour" x={(left + right) / 2} y={TOP + 15} text-anchor="middle">
                  {label}
                </text>
              )}
            </g>
          );
        })}
        {bytes > limit && (
          <rect
            class="flaw"
            x={x(limit)}
            y={TOP + HEIGHT - 9}
            width={x(bytes) - x(limit)}
            height={9}
          />
        )}
        {low < high && (
          <path class="range" d={`M${x(low)} ${TOP + HEIGHT + 2}v6m0 -3H${x(high)}m0 -3v6`} />
        )}
        <path class="limit" d={`M${x(limit)} ${TOP - 4}V${TOP + HEIGHT + 4}`} />
        <text class="label" y={TOP - 7} {...anchored(limit)}>
          {owner} allows {grouped(limit)}
        </text>
        <text class="label" y={TOP + HEIGHT + 20} {...anchored(bytes)}>
          {grouped(bytes)} bytes{over}
        </text>
      </svg>
      <div class="keys">
        {totals.map(({ name, bytes: size, copies }) => (
          <Key kind={kindOf(name)}>
            {`${name} ${grouped(size)}${copies > 1 ? ` in ${copies} stages` : ''}`}
          </Key>
        ))}
      </div>
    </div>
  );
}
