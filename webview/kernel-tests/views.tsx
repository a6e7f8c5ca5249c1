/** The tabs of a kernel's sweep: the map, and three views of the input that was chosen in it. */
import type { JSX } from 'preact';
import { AS_CONTIGUOUS } from '../../extension/common/layouts';
import {
  INPUT_TENSORS,
  isPlain,
  orderOf,
  placementOf,
  storageSizeOf,
} from '../../extension/model/kernel-input';
import type { Sweep, SweptInput } from '../../extension/protocol/kernel-tests';
import type { TracedTensor } from '../../extension/protocol/layouts';
import { AXIS_NAMES, describeInput } from '../../extension/text/kernel-inputs';
import { HeadView } from '../heatmap/head-view';
import { KeptScope } from '../kept';
import { StridesView } from '../strides/strides-view';
import type { View, ViewProps } from '../view';
import { InputTiles } from './input-tiles';
import { SweepMap } from './sweep-map';

type InputProps = ViewProps & { sweep: Sweep; swept: SweptInput };

function inputTab(id: string, title: string, Drawing: (props: InputProps) => JSX.Element): View {
  function Component(props: ViewProps): JSX.Element | null {
    const { sweep } = props.overview;
    const { input: at } = props.selection;
    const swept = sweep?.inputs.at(at);
    if (!sweep || !swept) return null;
    return (
      <>
        <p class={`card ${{ passed: 'clean', failed: 'error', refused: 'note' }[swept.state]}`}>
          <span>
            <strong>Input {at + 1}:</strong> {describeInput(swept.input, sweep.configurations)}.{' '}
            {swept.outcome}
          </span>
        </p>
        <KeptScope.Provider key={at} value={`input ${at}`}>
          <Drawing {...props} sweep={sweep} swept={swept} />
        </KeptScope.Provider>
      </>
    );
  }
  return { id, title, Component, isAvailable: () => true };
}

function Heatmap(props: InputProps): JSX.Element {
  const { call } = props.selection;
  return call ? (
    <HeadView {...props} call={call} />
  ) : (
    <p class="remark">No results of this input were kept.</p>
  );
}

function Strides({ sweep, swept: { input } }: InputProps): JSX.Element {
  const tensors = INPUT_TENSORS.map((name): TracedTensor => {
    const placement = placementOf(input, sweep, name);
    return {
      name,
      axes: orderOf(sweep, name)
        .split('')
        .map((letter) => AXIS_NAMES[letter]),
      steps: [
        { ...placement, operation: 'given', storageSize: storageSizeOf(placement), isView: false },
      ],
    };
  });
  const unusual = tensors.find(({ steps: [step] }) => !isPlain(step));
  const focus = unusual && {
    id: 0,
    view: 'strides' as const,
    tensor: unusual.name,
    beside: AS_CONTIGUOUS,
  };
  return (
    <section class="layout">
      <StridesView tensors={tensors} focus={focus} callChoice={<></>} />
    </section>
  );
}

export const SWEEP_VIEWS: View[] = [
  { id: 'map', title: 'Pass and fail map', isAvailable: () => true, Component: SweepMap },
  inputTab('heatmap', 'Heatmap', Heatmap),
  inputTab('strides', 'Strides', Strides),
  inputTab('tiling', 'Tiling', InputTiles),
];
