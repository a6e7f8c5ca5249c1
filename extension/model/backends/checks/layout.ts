/** Checks of strides and addresses. */
import { tuple } from '../../format';
import { sizeOf } from '../../heads';
import { roundedUp } from '../../multiples';
import { alignmentOf, bytesOf, type TensorLayout } from '../../strides';
import type { Check } from '../rule';
import { INPUTS, type Subject } from '../subject';
import { cloneContiguous } from './changes';

type Input = (typeof INPUTS)[number];

/** How many elements fill the 16 bytes that a kernel loads at once. */
export const vectorOf = ({ dtype }: TensorLayout): number => alignmentOf(dtype);

/** Tensor cores want whole vectors. Before sm_80, float32 does not use them. */
export const gemmAlignment = ({ q, capability }: Subject): number =>
  bytesOf(q.dtype) === 2 ? 8 : capability >= 80 ? 4 : 1;

const isOne = (stride = 1): boolean => stride === 1;

export const unitLastStride =
  (roles: readonly Input[] = INPUTS, accepts = isOne): Check =>
  (subject) => {
    const odd = roles.filter((role) => !accepts(subject[role].strides.at(-1)));
    return (
      odd.length > 0 && {
        reason: `the last stride of ${odd[0]} is ${subject[odd[0]].strides.at(-1) ?? 1}, not 1`,
        ...cloneContiguous(odd),
      }
    );
  };

export const maskLastStride =
  (accepts = isOne): Check =>
  ({ mask }) =>
    mask &&
    !accepts(mask.strides.at(-1)) && {
      reason: `the last stride of the mask is ${mask.strides.at(-1) ?? 1}, not 1`,
      ...cloneContiguous(['mask']),
    };

/** The strides of the axes before the last, where there is more than one step to take. */
export const steppedStrides = ({ shape, strides }: TensorLayout): number[] =>
  strides.slice(0, -1).filter((_, axis) => shape[axis] > 1);

/** Whatever `figuresOf` picks from each input's offset and strides must be a multiple. */
export const inputsAligned =
  (
    figuresOf: (tensor: TensorLayout, role: Input) => number[],
    multipleOf: (subject: Subject) => number = gemmAlignment,
  ): Check =>
  (subject) => {
    const multiple = multipleOf(subject);
    // Another rule reports an unaligned head dimension, and its fix makes an aligned copy.
    if (INPUTS.some((role) => subject[role].dim % multiple !== 0)) return false;
    const odd = INPUTS.filter((role) =>
      figuresOf(subject[role], role).some((figure) => figure % multiple !== 0),
    );
    if (odd.length === 0) return false;
    const { strides, storageOffset } = subject[odd[0]];
    return {
      reason: `${odd[0]} starts at element ${storageOffset} with strides ${tuple(strides)}, which are not all multiples of ${multiple}`,
      ...cloneContiguous(odd),
    };
  };

export const rowStarts = (tensor: TensorLayout): number[] => [
  tensor.storageOffset,
  ...steppedStrides(tensor),
];

/** For kernels that load whole vectors while nothing on the host checks that they can. */
export const uncheckedAlignment: Check = (subject) => {
  const isCopied = (tensor: TensorLayout): boolean => tensor.strides.at(-1) !== 1;
  const figuresOf = (tensor: TensorLayout): number[] =>
    isCopied(tensor) || sizeOf(tensor.shape) === 0 ? [] : rowStarts(tensor);
  return inputsAligned(figuresOf, () => 8)(subject);
};

export const biasStridesAligned =
  (multipleOf: (mask: TensorLayout) => number): Check =>
  ({ mask }) => {
    if (!mask) return false;
    const multiple = multipleOf(mask);
    const odd = mask.strides.slice(0, -1).findLast((stride) => stride % multiple !== 0);
    const width = mask.shape.at(-1) ?? 1;
    return (
      odd !== undefined && {
        reason: `the bias has strides ${tuple(mask.strides)}, and ${odd} is not a multiple of ${multiple}`,
        change: `Allocate the bias ${roundedUp(width, multiple)} wide, and pass its slice [..., :${width}] with no copy after that.`,
        edit: { kind: 'copy', roles: ['mask'], rowMultiple: multiple },
      }
    );
  };
