/** A tensor of a paused program: its values, strides and offsets. */
import type { JSX } from 'preact';
import { useRef, useState } from 'preact/hooks';
import { formatShape } from '../../extension/model/format';
import type { PausedTensor, TensorReading } from '../../extension/protocol/paused';
import { Button } from '../controls';
import { useMessages } from '../hooks';
import { send } from '../host';
import { KeptScope } from '../kept';
import { LineLink } from '../links';
import { NestedView } from '../nested/nested-view';
import { StridesView } from '../strides/strides-view';
import { Tabs } from '../tabs';
import { Summary } from './summary';
import './tensor.css';
import { ValuesView } from './values-view';

type Tab = 'heatmap' | 'strides' | 'offsets';

interface State {
  reading: TensorReading;
  failure?: string;
  /** What is being read. */
  pending?: { at?: number[] };
}

/** Reads one at a time, and then the newest that is wanted. */
function useReading(first: TensorReading): State & { read: (at?: number[]) => void } {
  const [state, setState] = useState<State>({ reading: first });
  const wanted = useRef<{ at?: number[] }[]>([]);
  useMessages((message) => {
    if (message.type !== 'tensor-read') return;
    wanted.current = wanted.current.slice(1).slice(-1);
    const next = wanted.current.at(0);
    if (next) send({ type: 'read-tensor', ...next });
    const { reading, failure } = message;
    setState((last) => ({ reading: reading ?? last.reading, failure, pending: next }));
  });
  const read = (at?: number[]): void => {
    if (wanted.current.push({ at }) === 1) send({ type: 'read-tensor', at });
    setState((last) => ({ ...last, pending: { at } }));
  };
  return { ...state, read };
}

function tabsOf({ layouts, packing }: PausedTensor): { value: Tab; text: string }[] {
  const hasElements = layouts.at(-1)?.shape.includes(0) === false;
  return [
    { value: 'heatmap', text: 'Heatmap' },
    ...(hasElements ? [{ value: 'strides', text: 'Strides' } as const] : []),
    ...(packing?.starts.length ? [{ value: 'offsets', text: 'Offsets' } as const] : []),
  ];
}

export function TensorPage(props: { reading: TensorReading }): JSX.Element {
  const { reading, failure, pending, read } = useReading(props.reading);
  const { expression, place, tensor } = reading;
  const { kind, dtype, shape, device, requiresGrad, gradFn, layouts, packing, matrix } = tensor;
  const [chosen, setChosen] = useState<Tab>(matrix || layouts.length === 0 ? 'heatmap' : 'strides');
  const tabs = tabsOf(tensor);
  const tab = tabs.some(({ value }) => value === chosen) ? chosen : 'heatmap';
  const key = JSON.stringify([layouts, packing]);
  const name = packing
    ? packing.kind === 'jagged'
      ? 'its values'
      : 'its first item'
    : 'the tensor';
  const isMarked = tensor.summary?.firstNan?.join() === matrix?.index.join();
  const facts = [
    `${kind}, ${dtype} ${formatShape(shape)} on ${device}`,
    gradFn ? `grad_fn ${gradFn}` : requiresGrad && 'requires grad',
  ];
  return (
    <>
      <header class="tensor-head">
        <div>
          <h1>
            <code>{expression}</code>
          </h1>
          <p>{facts.filter(Boolean).join('; ')}</p>
          {place && (
            <p class="remark">
              As it was when paused at <LineLink place={place} />
            </p>
          )}
        </div>
        <Button
          title="Read it in the frame that is selected now"
          onClick={() => {
            read();
          }}
        >
          Read again
        </Button>
      </header>
      {failure && (
        <p class="tensor-fault" role="alert">
          {failure} This is the earlier reading.
        </p>
      )}
      {matrix && (
        <Summary
          tensor={tensor}
          onIndex={(at) => {
            setChosen('heatmap');
            read(at);
          }}
        />
      )}
      {tensor.unread && <p class="remark">Its values are not shown: {tensor.unread}.</p>}
      <KeptScope.Provider key={key} value={key}>
        <Tabs value={tab} tabs={tabs} onChange={setChosen}>
          {tab === 'heatmap' && matrix && (
            <div aria-busy={pending !== undefined}>
              <ValuesView
                name={expression}
                matrix={matrix}
                wanted={pending?.at}
                isMarked={isMarked}
                isNested={packing !== undefined}
                onIndex={read}
              />
            </div>
          )}
          {tab === 'strides' && (
            <section class="layout">
              <StridesView
                tensors={[{ name, steps: layouts }]}
                focus={undefined}
                callChoice={<></>}
              />
            </section>
          )}
          {tab === 'offsets' && packing && (
            <section class="layout">
              <NestedView
                packings={[{ name: expression, steps: [{ operation: '', packing }] }]}
                callChoice={<></>}
              />
            </section>
          )}
        </Tabs>
      </KeptScope.Provider>
    </>
  );
}
