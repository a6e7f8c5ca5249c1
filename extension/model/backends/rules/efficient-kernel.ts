/** What goes wrong inside PyTorch's memory-efficient kernel, which xformers' cutlass runs too. */
import * as layout from '../checks/layout';
import * as limits from '../checks/limits';
import { bytesOf } from '../../strides';
import { type Check, foundIn, type Row } from '../rule';
import { isDense, type Subject } from '../subject';

const FOLDER = 'aten/src/ATen/native/transformers/cuda';
export const LAUNCH = `${FOLDER}/attention.cu`;
export const KERNEL = `${FOLDER}/mem_eff_attention/kernel_forward.h`;

/** Older GPUs have slower kernels to fall back on, which take some of these layouts. */
export const isAlignedOnly = (subject: Subject): boolean =>
  isDense(subject) && subject.capability >= 80;

/** Forward checks the heads and rows of q and k, and their addresses in bytes as if in elements. */
const checkedInForward = layout.inputsAligned((tensor, role) => {
  const { shape, strides, storageOffset, dtype } = tensor;
  const inner = { ...tensor, shape: shape.slice(-3), strides: strides.slice(-3) };
  return role === 'v' ? [] : [storageOffset * bytesOf(dtype), ...layout.steppedStrides(inner)];
});
const checkedInBackward = layout.inputsAligned(layout.steppedStrides, () => 4);
const anyMisaligned = layout.inputsAligned(({ storageOffset, strides }) => [
  storageOffset,
  ...strides.slice(0, -1),
]);

export const biasStart: Check = (subject) => {
  const { mask } = subject;
  const multiple = layout.gemmAlignment(subject);
  return (
    mask &&
    mask.storageOffset % multiple !== 0 && {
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

/** Offsets that wrap around inside the kernel, until the PyTorch release that widens each. */
export const WRAPPING: Row[] = [
  { id: 'bias-index', check: limits.biasRowFits, before: '2.13' },
  {
    id: 'dropout-index',
    check: limits.dropoutOffsetFits,
    inTraining: true,
    when: isDense,
    before: '2.14',
  },
  { id: 'head-index', check: limits.headOffsetFits, when: isDense, before: '2.16' },
];
