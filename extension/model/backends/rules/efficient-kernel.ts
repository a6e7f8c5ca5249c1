/** What goes wrong inside PyTorch's memory-efficient kernel, which xformers' cutlass runs too. */
import * as layout from '../checks/layout';
import * as limits from '../checks/limits';
import { type Check, foundIn } from '../rule';
import { bytesOf, isDense, type Subject } from '../subject';
import type { TensorLayout } from '../types';

const FOLDER = 'aten/src/ATen/native/transformers/cuda';
export const LAUNCH = `${FOLDER}/attention.cu`;
export const KERNEL = `${FOLDER}/mem_eff_attention/kernel_forward.h`;

/** Older GPUs have slower kernels to fall back on, which take some of these layouts. */
export const isAlignedOnly = (subject: Subject): boolean =>
  isDense(subject) && subject.capability >= 80;

/** Forward checks q and k. It holds their addresses in bytes to a multiple meant for elements. */
const checkedInForward = layout.inputsAligned((tensor, role) =>
  role === 'v'
    ? []
    : [
        tensor.storageOffset * bytesOf(tensor.dtype),
        ...layout
          .steppedStrides(tensor)
          .slice(tensor.shape.length > 3 && tensor.shape[0] > 1 ? 1 : 0),
      ],
);
const checkedInBackward = layout.inputsAligned(layout.steppedStrides, () => 4);
const anyMisaligned = layout.mayMisread(
  layout.inputsAligned(({ storageOffset, strides }) => [storageOffset, ...strides.slice(0, -1)]),
);

export const biasStart =
  (figureOf: (mask: TensorLayout) => number): Check =>
  (subject) => {
    const { mask } = subject;
    const multiple = layout.gemmAlignment(subject);
    return (
      mask &&
      figureOf(mask) % multiple !== 0 && {
        reason: `the bias starts at element ${mask.storageOffset}, which is not a multiple of ${multiple}`,
        change: 'Slice the bias from the start of its rows.',
        edit: { kind: 'copy', roles: ['mask'], rowMultiple: 8 },
      }
    );
  };

/** Backward then reads a logsumexp that forward did not save. */
export const learnsMoreThanBias: Check = ({ learned }) =>
  learned.join() === 'mask' && {
    reason: 'only the mask requires a gradient, so forward saves too little for backward',
    change: 'Call q.requires_grad_() too.',
    edit: { kind: 'set', fields: { learned: ['q', 'mask'] } },
  };

/** The same in every release. */
export const EFFICIENT_KERNEL = [
  ...foundIn(LAUNCH, [
    {
      id: 'stride-index',
      check: limits.strideFits('heads', -3, limits.HEADS_INSIDE),
      effect: 'fails',
      when: isDense,
    },
  ]),
  ...foundIn(KERNEL, [
    { id: 'alignment', check: checkedInForward, effect: 'fails', when: isAlignedOnly },
    { id: 'alignment', check: anyMisaligned, effect: 'unknown', when: isDense },
  ]),
  ...foundIn(KERNEL.replace('forward', 'backward'), [
    {
      id: 'alignment',
      check: checkedInBackward,
      effect: 'fails',
      when: isAlignedOnly,
      inTraining: true,
    },
  ]),
];
