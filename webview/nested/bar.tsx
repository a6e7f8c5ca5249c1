/** A packed buffer, with each item's span and every flaw. */
import { scaleLinear } from 'd3-scale';
import type { ComponentChildren, JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { counted, grouped } from '../../extension/model/format';
import { describeFlaw, flawsOf, type Packing, unitOf } from '../../extension/model/packing';
import { boxes, displaced, itemsIn, type Span } from './spans';

const HEIGHT = 26;
const FLAWS_LISTED = 2;

interface Props {
  packing: Packing;
  children: ComponentChildren;
  view: Span;
  width: number;
  active: number | undefined;
  onHover: (item: number | undefined) => void;
  onPick: (unit: number) => void;
}

export function Bar(props: Props): JSX.Element {
  const { packing, children, view, width, active, onHover, onPick } = props;
  const { starts, sizes, bufferSize } = packing;
  const x = scaleLinear(view, [1, width - 1]).clamp(true);
  const flaws = useMemo(() => flawsOf(packing), [packing]);
  const spanOf = (item: number): Span => [x(starts[item]), x(starts[item] + sizes[item])];
  const drawing = useMemo(() => {
    const items = itemsIn(packing, view);
    const filled = [...sizes.keys()].filter((item) => sizes[item] > 0);
    const rankOf = new Map(filled.map((item, rank) => [item, rank]));
    const below = displaced(packing, items);
    const laneOf = (isBelow: boolean): [y: number, height: number] =>
      below.size > 0 ? [isBelow ? HEIGHT / 2 + 1 : 2, HEIGHT / 2 - 3] : [2, HEIGHT - 4];
    const pathOf = (parity: number, isBelow: boolean): string => {
      const own = items.filter(
        (item) => (rankOf.get(item) ?? 0) % 2 === parity && below.has(item) === isBelow,
      );
      return boxes(own.map(spanOf), ...laneOf(isBelow), 0);
    };
    const marked = flaws.filter(({ start, end }) => end > view[0] && start < view[1]);
    const spans = (of: typeof marked): Span[] => of.map(({ start, end }) => [x(start), x(end)]);
    return (
      <>
        <path class="buffer" d={boxes([[x(0), x(bufferSize)]], 0.5, HEIGHT - 1, 0)} />
        {[0, 1].map((parity) => (
          <path class={`item-${parity}`} d={pathOf(parity, false) + pathOf(parity, true)} />
        ))}
        <path class="flaw" d={boxes(spans(marked), 1, HEIGHT - 2, 3)} />
        {items.map((item) => {
          const [[left, right], [y, height]] = [spanOf(item), laneOf(below.has(item))];
          return (
            right - left > String(item).length * 6 + 5 && (
              <text class="on-colour" x={left + 3} y={y + height / 2 + 3.5}>
                {item}
              </text>
            )
          );
        })}
      </>
    );
  }, [packing, width, ...view]);
  const unitUnder = (event: MouseEvent): number =>
    x.invert(event.clientX - (event.currentTarget as Element).getBoundingClientRect().left);
  const summary = `${counted(starts.length, 'item')} in ${counted(bufferSize, unitOf(packing))}`;
  const more = flaws.length - FLAWS_LISTED;
  return (
    <figure class="bar">
      <figcaption>
        {children} <span class="quiet">{summary}</span>
      </figcaption>
      <svg
        role="img"
        aria-label={summary}
        width={width}
        height={HEIGHT}
        onMouseMove={(event) => {
          const unit = unitUnder(event);
          onHover(itemsIn(packing, [unit, unit + 1e-6]).at(-1));
        }}
        onMouseLeave={() => {
          onHover(undefined);
        }}
        onClick={(event) => {
          onPick(unitUnder(event));
        }}
      >
        {drawing}
        {active !== undefined && sizes[active] > 0 && (
          <path class="active" d={boxes([spanOf(active)], 1, HEIGHT - 2, 2)} />
        )}
      </svg>
      {flaws.length > 0 && (
        <p class="fault flaws">
          ✗{' '}
          {flaws
            .slice(0, FLAWS_LISTED)
            .map((flaw) => describeFlaw(packing, flaw))
            .join('; ')}
          {more > 0 && `; and ${grouped(more)} more`}
        </p>
      )}
    </figure>
  );
}

type RulerProps = Pick<Props, 'view' | 'width'> & { unit: string };

export function Ruler({ view, width, unit }: RulerProps): JSX.Element {
  const x = scaleLinear(view, [1, width - 1]);
  const ticks = x
    .ticks(Math.max(2, width / 90))
    .filter((tick) => Number.isInteger(tick) && x(tick) < width - 50);
  return (
    <svg class="axes ruler" width={width} height={16} aria-hidden="true">
      {ticks.map((tick, at) => (
        <>
          <line x1={x(tick)} x2={x(tick)} y2={14} />
          <text x={x(tick) + 3} y={12}>
            {at === 0 && `${unit} `}
            {grouped(tick)}
          </text>
        </>
      ))}
    </svg>
  );
}
