/** The attention that two sets of offsets imply: each item's queries see that item's keys. */
import { scaleLinear } from 'd3-scale';
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import type { CallForm } from '../../extension/model/backends/types';
import { formatNumber } from '../../extension/model/format';
import { flawsOf, type Packing } from '../../extension/model/packing';
import { inRows, itemsIn, reachOf, type Span } from './spans';

const SIZE = 220;
const LEFT = 16;
const THINNEST = 1.5;

interface Props {
  queries: Packing;
  keys: Packing;
  form: CallForm | undefined;
  /** The visible part of the queries' buffer. Undefined for all of it. */
  view: Span | undefined;
  active: number | undefined;
  onHover: (item: number | undefined) => void;
}

/** As (key, query) corners, from the block's own first row and column. */
function outline(queries: number, keys: number, form: CallForm | undefined): Span[] {
  const shift = form?.variant?.corner === 'bottom-right' ? keys - queries : 0;
  const [top, diagonalEnd] = [Math.max(0, -shift), Math.min(queries, keys - shift)];
  if (!form?.causal)
    return [
      [0, 0],
      [keys, 0],
      [keys, queries],
      [0, queries],
    ];
  const widest = diagonalEnd + shift;
  return [
    [0, top],
    [top + shift, top],
    [widest, diagonalEnd],
    [widest, queries],
    [0, queries],
  ];
}

export function Blocks({ queries, keys, form, view, active, onHover }: Props): JSX.Element {
  const plot = useMemo(() => {
    const [{ rows: q, unitsPerRow }, { rows: k }] = [inRows(queries), inRows(keys)];
    const down: Span = view ? [view[0] / unitsPerRow, view[1] / unitsPerRow] : reachOf([q]);
    const items = itemsIn(q, down).filter((item) => k.sizes[item] > 0);
    const [first, last] = [items[0], items[items.length - 1]];
    const followsQueries = !view || items.length === 0 || q.bufferSize === k.bufferSize;
    const whole = view ? down : reachOf([k]);
    const across: Span = followsQueries ? whole : [k.starts[first], k.starts[last] + k.sizes[last]];
    const [x, y] = [scaleLinear(across, [0, SIZE]), scaleLinear(down, [0, SIZE])];
    const shapeOf = (item: number): string => {
      const [left, top] = [x(k.starts[item]), y(q.starts[item])];
      if (y(q.starts[item] + q.sizes[item]) - top < THINNEST)
        return `M${left.toFixed(1)} ${top.toFixed(1)}h${THINNEST}v${THINNEST}h${-THINNEST}z`;
      const corners = outline(q.sizes[item], k.sizes[item], form);
      return `M${corners.map(([key, query]) => `${x(k.starts[item] + key)} ${y(q.starts[item] + query)}`).join('L')}z`;
    };
    const bands = flawsOf(q).map(
      ({ start, end }) => `M0 ${y(start)}H${SIZE}v${Math.max(2, y(end) - y(start))}H0z`,
    );
    const pairs = q.sizes.reduce(
      (sum, size, item) => sum + Math.max(0, size) * Math.max(0, k.sizes[item] ?? 0),
      0,
    );
    const paths = [0, 1].map((parity) =>
      items
        .filter((item) => item % 2 === parity)
        .map(shapeOf)
        .join(''),
    );
    return {
      q,
      y,
      items,
      shapeOf,
      paths,
      bands: bands.join(''),
      share: pairs / (q.bufferSize * k.bufferSize),
    };
  }, [queries, keys, view]);
  return (
    <figure class="blocks">
      <svg
        role="img"
        aria-label="The attention that these offsets imply"
        width={SIZE + LEFT + 1}
        height={SIZE + 17}
      >
        <g class="axes">
          <text x={LEFT} y={11}>
            keys →
          </text>
          <text transform="translate(4 17) rotate(90)">queries →</text>
          <rect x={LEFT} y={16} width={SIZE} height={SIZE} />
        </g>
        <svg x={LEFT} y={16} width={SIZE} height={SIZE}>
          {plot.paths.map((d, parity) => (
            <path class={`item-${parity}`} d={d} />
          ))}
          <path class="flaw" d={plot.bands} />
          {active !== undefined && plot.items.includes(active) && (
            <path class="active" d={plot.shapeOf(active)} />
          )}
          <rect
            class="catcher"
            width={SIZE}
            height={SIZE}
            onMouseMove={({ clientY, currentTarget }) => {
              const row = plot.y.invert(clientY - currentTarget.getBoundingClientRect().top);
              onHover(itemsIn(plot.q, [row, row + 1e-6]).at(-1));
            }}
            onMouseLeave={() => {
              onHover(undefined);
            }}
          />
        </svg>
      </svg>
      <figcaption>
        <h2>The attention that they imply</h2>
        <p class="remark">
          Each item's queries see its own keys alone{form?.causal && ', up to the diagonal'}. The
          blocks are {formatNumber(100 * plot.share)}% of the square.
          {plot.bands && ' The hatched queries are at fault.'}
        </p>
      </figcaption>
    </figure>
  );
}
