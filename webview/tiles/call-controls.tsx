/** The GPU, the release and the call, as controls. */
import type { JSX } from 'preact';
import type { Gpu } from '../../extension/model/gpus';
import { KERNEL_FAMILIES } from '../../extension/model/tiles/plan';
import { FLEX_SERIES, flexRelease } from '../../extension/model/tiles/releases';
import {
  type Captured,
  DIRECTIONS,
  DOCUMENT_IDS,
  LONGEST,
  TILE_DTYPES,
  WIDEST,
} from '../../extension/model/tiles/types';
import { describeQuestion, KERNEL_NAMES } from '../../extension/text/tiles/describe';
import {
  Checkbox,
  Dropdown,
  including,
  NumberField,
  optionsOf,
  Radios,
  setterFor,
} from '../controls';
import { type TileProps, withCall } from './state';

type Props = TileProps & { local?: Gpu; isAssumed: boolean };

const BIASES = [
  { value: 0, text: 'none' },
  { value: 1, text: 'bool' },
  { value: 2, text: '16-bit' },
  { value: 4, text: '32-bit' },
  { value: 8, text: '64-bit' },
];
const BLOCK_SIZES = [32, 64, 128, 256];

/** For a recorded call the controls are collapsed, since they seldom need changing. */
export function CallControls({ state, onChange, gpus, local, isAssumed }: Props): JSX.Element {
  const { call, gpu, kernel } = state;
  const setState = setterFor(state, onChange);
  const set = setterFor(call, setState('call'));
  const tick = (
    label: string,
    name: 'maxAutotune' | 'isDynamic' | 'tf32' | 'causal' | 'dropout',
    title: string,
  ): JSX.Element => (
    <Checkbox label={label} title={title} checked={Boolean(call[name])} onChange={set(name)} />
  );
  const pairs = call.captured.filter(({ by }) => by === 'pair');
  const vectors = call.captured.filter(({ by }) => by !== 'pair');
  const isFlex = kernel === 'flex';
  const main = (
    <>
      <Dropdown
        label="Kernel"
        value={kernel}
        options={optionsOf(KERNEL_FAMILIES, (family) => KERNEL_NAMES[family])}
        onChange={setState('kernel')}
      />
      <Dropdown
        label="Dtype"
        value={call.dtype}
        options={optionsOf(TILE_DTYPES)}
        onChange={set('dtype')}
      />
      <NumberField
        label="Head dim"
        value={call.qkDim}
        most={WIDEST}
        onChange={(qkDim) => {
          onChange(withCall(state, { qkDim, vDim: call.vDim === call.qkDim ? qkDim : call.vDim }));
        }}
      />
      {isFlex && (
        <Dropdown
          label="Bias"
          value={pairs.at(0)?.bytes ?? 0}
          options={BIASES}
          onChange={(bytes) => {
            const bias: Captured[] = bytes ? [{ ...pairs.at(0), by: 'pair', bytes }] : [];
            set('captured')([...bias, ...vectors]);
          }}
        />
      )}
      {!isFlex && tick('Causal', 'causal', 'causal=True')}
      {!isFlex && tick('Dropout', 'dropout', 'dropout_p above 0')}
    </>
  );
  return (
    <>
      <div class="toolbar">
        <Dropdown
          label="GPU"
          value={gpu.name}
          options={optionsOf(
            gpus.map(({ name }) => name),
            (name) => (name === local?.name ? `${name} (this machine)` : name),
          )}
          onChange={(chosen) => {
            onChange({ ...state, gpu: gpus.find(({ name }) => name === chosen) ?? gpu });
          }}
        />
        {isFlex && (
          <Dropdown
            label="PyTorch"
            value={flexRelease(call.torch).series}
            options={optionsOf(FLEX_SERIES)}
            onChange={set('torch')}
          />
        )}
        <Radios
          label="Pass"
          value={state.direction}
          options={optionsOf(DIRECTIONS)}
          onChange={setState('direction')}
        />
        {isAssumed && main}
      </div>
      <details class="more">
        <summary>{isAssumed ? 'More about the call' : describeQuestion(state)}</summary>
        <div class="toolbar">
          {!isAssumed && main}
          <NumberField label="Value dim" value={call.vDim} most={WIDEST} onChange={set('vDim')} />
          <NumberField
            label="Queries"
            value={call.queries}
            most={LONGEST}
            onChange={set('queries')}
          />
          <NumberField label="Keys" value={call.keys} most={LONGEST} onChange={set('keys')} />
          {isFlex && (
            <>
              <Dropdown
                label="Mask block"
                value={call.blockSize?.[0] ?? 0}
                options={optionsOf(
                  including([0, ...BLOCK_SIZES], call.blockSize?.[0] ?? 0),
                  (size) => (size ? String(size) : 'no mask'),
                )}
                onChange={(size) => {
                  set('blockSize')(size ? [size, size] : undefined);
                }}
              />
              <Checkbox
                label="Document ids"
                title="The mask reads an int64 for each query and each key"
                checked={vectors.length > 0}
                onChange={(isOn) => {
                  set('captured')([...pairs, ...(isOn ? DOCUMENT_IDS : [])]);
                }}
              />
              {pairs.length > 0 && (
                <Checkbox
                  label="Learned bias"
                  title="The bias needs a gradient"
                  checked={pairs.some(({ learned }) => learned)}
                  onChange={(learned) => {
                    set('captured')([...pairs.map((each) => ({ ...each, learned })), ...vectors]);
                  }}
                />
              )}
              {tick('max-autotune', 'maxAutotune', 'Compiled in that mode')}
              {tick('Dynamic', 'isDynamic', 'The lengths are compiled as symbols')}
              {call.dtype === 'f32' && tick('TF32', 'tf32', 'float32 products may use TF32')}
            </>
          )}
        </div>
      </details>
    </>
  );
}
