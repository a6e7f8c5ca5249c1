/** Conditions on strides. */
import {
  INPUT_TENSORS,
  type InputTensor,
  type KernelInput,
  LAYOUT_PARAMETERS,
  LAYOUTS,
  placementOf,
} from '../../../model/kernel-input';
import { differingAxes, isContiguous, type TensorLayout } from '../../../model/strides';
import { LAYOUT_WORDS } from '../../../text/kernel-inputs';
import { TENSOR_NAMES } from '../../../text/names';
import type { Kernel } from '../../kernel';
import { about, type Condition, type Stated } from './condition';

export function layoutConditions(kernel: Kernel): Condition[] {
  const cache = new WeakMap<KernelInput, Partial<Record<InputTensor, TensorLayout>>>();
  const placed = (input: KernelInput, tensor: InputTensor): TensorLayout => {
    const known = cache.get(input) ?? {};
    cache.set(input, known);
    return (known[tensor] ??= placementOf(input, kernel, tensor));
  };
  const [sequence, head] = ['s', 'h'].map((letter) => kernel.axes.indexOf(letter));
  const own = INPUT_TENSORS.flatMap((tensor) => {
    const [name, parameter] = [TENSOR_NAMES[tensor], LAYOUT_PARAMETERS[tensor]];
    const test = (holds: (placement: TensorLayout) => boolean) => (input: KernelInput) =>
      holds(placed(input, tensor));
    const isStepped = ({ shape, strides }: TensorLayout, axis: number, step: number): boolean =>
      shape[axis] > 1 && strides[axis] !== step;
    return about(
      'layout',
      [parameter],
      [
        [`${name} is not contiguous`, 1, test((each) => !isContiguous(each))],
        [`${name}'s last stride is not 1`, 1.05, test(({ strides }) => strides.at(-1) !== 1)],
        [
          `${name}'s stride along the sequence is not that of a contiguous tensor`,
          1.12,
          test((each) =>
            isStepped(
              each,
              sequence,
              each.shape.slice(sequence + 1).reduce((a, b) => a * b, 1),
            ),
          ),
        ],
        [
          `one head of ${name} is not contiguous`,
          1.15,
          test(
            (each) =>
              each.strides.at(-1) !== 1 || isStepped(each, sequence, each.shape.at(-1) ?? 1),
          ),
        ],
        [
          `${name}'s stride between heads is not that of a contiguous tensor`,
          1.12,
          test(
            (each) =>
              head >= 0 &&
              isStepped(
                each,
                head,
                each.shape.slice(head + 1).reduce((a, b) => a * b, 1),
              ),
          ),
        ],
        [
          `${name}'s batch stride is not that of a contiguous tensor`,
          1.12,
          test((each) =>
            isStepped(
              each,
              0,
              each.shape.slice(1).reduce((a, b) => a * b, 1),
            ),
          ),
        ],
        [
          `${name}'s batch stride is not its number of heads times their stride`,
          1.15,
          test((each) => head > 0 && isStepped(each, 0, each.shape[head] * each.strides[head])),
        ],
        [`${name} is not expanded`, 1.4, (input) => input[parameter] !== 'expanded'],
        ...LAYOUTS.slice(1).map((layout): Stated => [
          `${name} ${LAYOUT_WORDS[layout]}`,
          1.1,
          (input) => input[parameter] === layout,
        ]),
      ],
    );
  });
  const pairs = [
    ['k', 'v'],
    ['q', 'k'],
    ['q', 'v'],
    ['q', 'gradOut'],
  ] as const;
  return [
    ...own,
    ...pairs.flatMap(([one, other]) => {
      const differing = (input: KernelInput): number[] => {
        const [a, b] = [placed(input, one), placed(input, other)];
        return a.shape.length === b.shape.length
          ? [...differingAxes(a, b.strides), ...differingAxes(b, a.strides)]
          : [];
      };
      const names = `${TENSOR_NAMES[one]} and ${TENSOR_NAMES[other]}`;
      return about(
        'layout',
        [LAYOUT_PARAMETERS[one], LAYOUT_PARAMETERS[other], 'valueDim'],
        [
          [`${names} have different strides`, 1.08, (input) => differing(input).length > 0],
          [
            `${names} have different strides along the sequence`,
            1.14,
            (input) => differing(input).includes(sequence),
          ],
          [
            `${names} have different strides between heads`,
            1.14,
            (input) => differing(input).includes(head),
          ],
          [`${names} have different batch strides`, 1.14, (input) => differing(input).includes(0)],
        ],
      );
    }),
  ];
}
