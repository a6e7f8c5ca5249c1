import type { JSX } from 'preact';
import { grouped } from '../../extension/model/format';
import { axisName } from '../../extension/text/names';
import type { Shown } from './wording';

interface Props {
  tensors: Shown[];
  /** Axes of the first tensor. */
  offending: number[];
  isFault: boolean;
  cursor: number[];
  onCursor: (cursor: number[]) => void;
}

export function StrideTable({ tensors, offending, isFault, cursor, onCursor }: Props): JSX.Element {
  const [first] = tensors;
  const axes = [...first.shape.keys()];
  const comparable = tensors.filter(({ shape }) => shape.length === axes.length);
  const markOf = (tensor: Shown, axis: number): string | undefined =>
    tensor === first && offending.includes(axis)
      ? isFault
        ? 'offending'
        : 'differing'
      : undefined;
  return (
    <div class="scrolls">
      <table class="stride-table">
        <tr>
          <td />
          {axes.map((axis) => (
            <th scope="col">
              {axisName(first, axis)} <span class="quiet">×{grouped(first.shape[axis])}</span>
            </th>
          ))}
        </tr>
        {comparable.map((tensor) => (
          <tr>
            <th scope="row">Strides of {tensor.title}</th>
            {axes.map((axis) => (
              <td class={tensor.shape[axis] > 1 ? 'number' : 'number quiet'}>
                <span class={markOf(tensor, axis)}>{grouped(tensor.strides[axis])}</span>
              </td>
            ))}
          </tr>
        ))}
        <tr>
          <th scope="row">Go to index</th>
          {axes.map((axis) => (
            <td class="number">
              <input
                type="number"
                aria-label={`Index along ${axisName(first, axis)}`}
                min={0}
                max={first.shape[axis] - 1}
                value={cursor[axis]}
                onInput={({ currentTarget: { valueAsNumber } }) => {
                  if (Number.isInteger(valueAsNumber))
                    onCursor(cursor.with(axis, Math.max(0, valueAsNumber)));
                }}
              />
            </td>
          ))}
        </tr>
      </table>
    </div>
  );
}
