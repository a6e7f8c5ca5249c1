import type { JSX } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { lastOf } from '../../extension/common/layouts';
import type { CallForm } from '../../extension/model/backends/types';
import { counted, grouped } from '../../extension/model/format';
import { flawsOf, lengthsOf, type Packing, unitOf } from '../../extension/model/packing';
import type { LayoutFocus, TracedPacking } from '../../extension/protocol/layouts';
import { operationName } from '../../extension/text/names';
import { NumberField } from '../controls';
import { Hatches, Key } from '../hatches';
import { useWidth } from '../hooks';
import { LineLink } from '../links';
import { useKept } from '../kept';
import { Bar, Ruler } from './bar';
import { Blocks } from './blocks';
import { around, reachOf, type Span } from './spans';
import { ZOOM, Zoom } from './zoom';

interface Props {
  packings: TracedPacking[];
  form?: CallForm;
  focus?: LayoutFocus;
  callChoice: JSX.Element;
}

/** The steps that moved the items, and the blamed one with the one before it. */
function historyOf({ steps }: TracedPacking, blamed = -1): number[] {
  const spans = ({
    packing: { bufferSize, starts, sizes },
  }: TracedPacking['steps'][number]): string => JSON.stringify([bufferSize, starts, sizes]);
  const telling = [...steps.keys()].filter(
    (at) => at === 0 || at === blamed || spans(steps[at]) !== spans(steps[at - 1]),
  );
  return telling.length > 1 ? telling : [];
}

function describeItem(name: string, packing: Packing, item: number): string {
  const [start, size] = [packing.starts.at(item), packing.sizes[item]];
  if (start === undefined) return `${name} has none`;
  const span = `${unitOf(packing)}s ${grouped(start)} to ${grouped(start + size - 1)}`;
  if (packing.kind === 'strided' && !packing.lengths) return `${name} has ${span}`;
  return `${name} has ${counted(lengthsOf(packing)[item], 'token')}${size > 0 ? `, in ${span}` : ''}`;
}

export function NestedView({ packings, form, focus, callChoice }: Props): JSX.Element {
  const [element, width] = useWidth();
  // A paused program's tensor belongs to no call, and has any name.
  const isCall = packings.some(({ steps }) => steps[0].operation);
  const inputs = packings.filter(({ name }) => !isCall || ['q', 'k', 'v'].includes(name));
  const traced = packings.find(({ name }) => name === focus?.tensor) ?? packings[0];
  const { history, reach, flaws } = useMemo(() => {
    const steps = historyOf(traced, focus?.step);
    const atCall = inputs.map((each) => lastOf(each).packing);
    const byStart = new Map(atCall.flatMap(flawsOf).map((flaw) => [flaw.start, flaw]));
    return {
      history: steps,
      reach: reachOf([...steps.map((at) => traced.steps[at].packing), ...atCall]),
      flaws: [...byStart.values()].sort((a, b) => a.start - b.start),
    };
  }, [packings]);
  const [zoomed, setZoomed] = useKept<Span | undefined>('nested zoom', undefined);
  const [hovered, onHover] = useState<number>();
  const [chosen, setChosen] = useKept<number | undefined>('nested item', undefined);
  const view = zoomed ?? reach;
  const moveTo = (middle: number, size: number): void => {
    setZoomed(size >= reach[1] - reach[0] ? undefined : around(middle, size, reach));
  };
  const { packing: own } = lastOf(traced);
  const typical = (reach[1] - reach[0]) / own.starts.length;
  const active = hovered ?? chosen;
  const bar = {
    view,
    width,
    active,
    onHover,
    onPick: (unit: number): void => {
      moveTo(unit, (view[1] - view[0]) / ZOOM);
    },
  };
  const packingOf = (side: string): Packing | undefined => {
    const found = inputs.find(({ name }) => name === side);
    return found && lastOf(found).packing;
  };
  const [queries, keys] = [packingOf('q'), packingOf('k')];
  const caption = (step: TracedPacking['steps'][number]): JSX.Element => (
    <>
      {operationName(step)} {step.location && <LineLink place={step.location} />}
      {step.lacksDerivative && <span class="fault"> has no derivative</span>}
    </>
  );
  return (
    <div class="nested" ref={element}>
      <Hatches />
      <div class="toolbar">
        {callChoice}
        <NumberField
          label="Item"
          value={chosen}
          least={0}
          most={own.starts.length - 1}
          onChange={(item) => {
            setChosen(item);
            moveTo(
              own.starts[item] + own.sizes[item] / 2,
              Math.max(12 * typical, 3 * own.sizes[item]),
            );
          }}
          onClear={() => {
            setChosen(undefined);
          }}
        />
        <Zoom view={view} flaws={flaws} typical={typical} moveTo={moveTo} isWhole={!zoomed} />
      </div>
      <p class="remark">
        The items lie end to end in one buffer, and the offsets say where each begins.
      </p>
      {width > 0 && (
        <>
          <Ruler view={view} width={width} unit={unitOf(own)} />
          {history.length > 0 && <h2>How {traced.name} got its offsets</h2>}
          {history.map((at, rank) => (
            <Bar {...bar} packing={traced.steps[at].packing}>
              <strong>{rank === 0 ? 'Before' : 'After'}</strong> {rank === 0 && '— '}
              {caption(traced.steps[at])}
            </Bar>
          ))}
          {isCall && <h2>At the call</h2>}
          {inputs.map((each) => (
            <Bar {...bar} packing={lastOf(each).packing}>
              <strong>
                {isCall && each.name === 'k' && !packingOf('v') ? 'k and v' : each.name}
              </strong>{' '}
              {history.length === 0 &&
                caption(each.steps[each === traced ? (focus?.step ?? 0) : 0])}
            </Bar>
          ))}
        </>
      )}
      <p class="readout" aria-live="polite">
        {active === undefined
          ? 'Point at an item, or click to zoom in.'
          : `Item ${active}: ${inputs.map((each) => describeItem(each.name, lastOf(each).packing, active)).join('; ')}.`}
      </p>
      <p class="keys">
        <Key kind="item-0">an item</Key>
        <Key kind="buffer">the buffer</Key>
        <Key kind="flaw">uncovered, overlapping, outside the buffer, or past max_seqlen</Key>
      </p>
      {queries && keys && (
        <Blocks
          queries={queries}
          keys={keys}
          form={form}
          active={active}
          onHover={onHover}
          view={zoomed}
        />
      )}
    </div>
  );
}
