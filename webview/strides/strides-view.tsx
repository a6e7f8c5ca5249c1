import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { AS_CONTIGUOUS, AS_PADDED, lastOf } from '../../extension/common/layouts';
import { extentOf } from '../../extension/model/heads';
import {
  contiguous,
  differingAxes,
  misalignedAxes,
  padded,
  paddedWidth,
  type TensorLayout,
} from '../../extension/model/strides';
import type { LayoutFocus, TracedTensor } from '../../extension/protocol/layouts';
import { axisName, operationName, titleOf } from '../../extension/text/names';
import { Dropdown, optionsOf, setterFor } from '../controls';
import { Hatches, Key } from '../hatches';
import { useKept } from '../kept';
import { Chain } from './chain';
import { StrideTable } from './stride-table';
import { TensorCard } from './tensor-card';
import { columnsFor, indexIn } from './window';
import type { Shown } from './wording';

const NOTHING = '(nothing)';

interface Props {
  tensors: TracedTensor[];
  focus: LayoutFocus | undefined;
  callChoice: JSX.Element;
}

interface Choice {
  name: string;
  beside: string;
  step?: number;
  rowAxis?: number;
  cursor?: number[];
}

function shownAt(tensor: TracedTensor, at = tensor.steps.length - 1): Shown {
  const { dtype, shape, strides, storageOffset, storageSize } = tensor.steps[at];
  const isLast = at === tensor.steps.length - 1;
  return {
    // A single number is drawn as a row of one.
    ...(shape.length > 0 ? { shape, strides } : { shape: [1], strides: [1] }),
    dtype,
    storageOffset,
    storageSize,
    axes: isLast ? tensor.axes : undefined,
    title: titleOf(tensor.name) + (isLast ? '' : ` after ${operationName(tensor.steps[at])}`),
  };
}

function besideOf(first: Shown, name: string, tensors: TracedTensor[]): Shown | undefined {
  const copy = (title: string, placement: TensorLayout, spare = 0): Shown => ({
    ...first,
    ...placement,
    title,
    storageSize: extentOf(placement) + spare,
  });
  const width = first.shape[first.shape.length - 1];
  if (name === AS_CONTIGUOUS) return copy('a contiguous copy', contiguous(first));
  if (name === AS_PADDED)
    return copy(
      `a copy padded to ${paddedWidth(width)}`,
      padded(first),
      paddedWidth(width) - width,
    );
  const other = tensors.find((tensor) => tensor.name === name);
  return other && shownAt(other);
}

function offendingAxes(first: Shown, second: Shown | undefined, isPadded: boolean): number[] {
  if (isPadded) return misalignedAxes(first).filter((axis) => first.shape[axis] > 1);
  return second?.shape.join() === first.shape.join() ? differingAxes(first, second.strides) : [];
}

/** The innermost axis at fault, or else the innermost that has several rows. */
function rowAxisOf({ shape }: Shown, offending: number[]): number {
  const axes = [...shape.keys()].slice(0, -1);
  const axis =
    axes.findLast((each) => offending.includes(each)) ?? axes.findLast((each) => shape[each] > 1);
  return axis === undefined ? -2 : axis - shape.length;
}

export function StridesView({ tensors: all, focus, callChoice }: Props): JSX.Element {
  const tensors = all.filter((each) => !lastOf(each).shape.includes(0));
  const hasGradient = tensors.some(({ name }) => name === 'gradOut');
  const [choice, setChoice] = useKept<Choice>('strides', {
    name: focus?.tensor ?? (hasGradient ? 'gradOut' : ''),
    beside: focus ? (focus.beside ?? NOTHING) : hasGradient ? 'out' : NOTHING,
  });
  const [hovered, onHover] = useState<number[]>();
  const tensor = tensors.find(({ name }) => name === choice.name) ?? tensors.at(0);
  if (!tensor) return <p class="remark">This call's tensors have no elements.</p>;
  const step = choice.step ?? tensor.steps.length - 1;
  const first = shownAt(tensor, step);
  const second = besideOf(first, choice.beside, tensors);
  const shown = second ? [first, second] : [first];
  const isFocus = tensor.name === focus?.tensor;
  const isFault = isFocus && choice.beside === focus.beside && step === tensor.steps.length - 1;
  const showsAlignment = choice.beside === AS_PADDED;
  const offending = offendingAxes(first, second, showsAlignment);
  const rowAxis = choice.rowAxis ?? rowAxisOf(first, offending);
  // The second row is the first that a wrong stride moves.
  const start = first.shape.map((_, axis) => Number(axis === first.shape.length + rowAxis));
  const cursor = indexIn(first, choice.cursor ?? start);
  const frame = { cursor, rowAxis, columns: columnsFor(shown, rowAxis) };
  const choose = setterFor(choice, setChoice);
  const onPick = choose('cursor');
  const named = tensors.map(({ name }) => ({ value: name, text: titleOf(name) }));
  return (
    <div class="strides">
      <Hatches />
      <div class="toolbar">
        {callChoice}
        <Dropdown
          label="Tensor"
          value={tensor.name}
          options={named}
          onChange={(name) => {
            setChoice({ name, beside: choice.beside === name ? NOTHING : choice.beside });
          }}
        />
        <Dropdown
          label="Beside"
          value={choice.beside}
          options={[
            { value: NOTHING, text: 'nothing' },
            ...named.filter(({ value }) => value !== tensor.name),
            { value: AS_CONTIGUOUS, text: 'a contiguous copy' },
            { value: AS_PADDED, text: 'a padded copy' },
          ]}
          onChange={choose('beside')}
        />
        {first.shape.length > 2 && (
          <Dropdown
            label="Rows"
            value={rowAxis}
            options={optionsOf(
              first.shape.slice(0, -1).map((_, axis) => axis - first.shape.length),
              (fromEnd) => axisName(first, first.shape.length + fromEnd),
            )}
            onChange={choose('rowAxis')}
          />
        )}
      </div>
      <StrideTable
        offending={offending}
        isFault={isFault}
        cursor={cursor}
        tensors={shown}
        onCursor={onPick}
      />
      <div class="tensor-cards">
        {shown.map((each) => (
          <TensorCard
            frame={frame}
            hovered={hovered}
            showsAlignment={showsAlignment}
            onHover={onHover}
            onPick={onPick}
            tensor={each}
            assumed={isFault && focus.isMisread ? second : undefined}
          />
        ))}
      </div>
      <p class="remark">
        Memory is one long line of numbers. A stride says how far along it the next index of an axis
        is.
      </p>
      <p class="keys">
        <Key kind="row-1">a row shown</Key>
        <Key kind="elsewhere">its other rows</Key>
        <Key kind="gap">gap</Key>
        <Key kind="padding">padding</Key>
        <Key kind="shared">overlap</Key>
        <Key kind="beyond">outside it</Key>
        {showsAlignment && <Key kind="misaligned">row starts off a boundary</Key>}
        {isFault && focus.isMisread && (
          <Key kind="sought">read with the other tensor's strides</Key>
        )}
        <span class="key">
          Upright lines are 16 bytes apart. Stripes are rows that share memory.
        </span>
      </p>
      <Chain
        tensor={tensor}
        current={step}
        blamed={isFocus ? focus.step : undefined}
        onStep={(at) => {
          setChoice({ name: tensor.name, beside: choice.beside, step: at });
        }}
      />
    </div>
  );
}
