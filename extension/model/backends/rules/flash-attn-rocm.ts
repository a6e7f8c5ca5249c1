/**
 * The flash-attn package, on AMD GPUs: AMD's fork, which calls itself 2.0.4, and the Composable
 * Kernel build that upstream has had since 2.6.2.
 */
import * as features from '../checks/features';
import { gridHolds, strideFits } from '../checks/limits';
import * as shapes from '../checks/shapes';
import { figure, tuple } from '../checks/wording';
import { type Check, type Fault, foundIn, type Kernel, withRemark } from '../rule';
import { isDense, type Subject } from '../subject';
import type { TensorLayout } from '../types';
import { INTERFACE_RULES, SHAPE_RULES } from './flash-attn';

const FORK = { before: '2.0.5' };
const UPSTREAM = { since: '2.6.2' };

const MATCH_GRAD_OUTPUT: Pick<Fault, 'change' | 'edit'> = {
  change:
    'Give the gradient the layout of the output: out.register_hook(lambda grad: torch.empty_like(out).copy_(grad)).',
  edit: { kind: 'match-grad-output' },
};

/** The two as the kernel meets them. A gradient that was copied on the way is not compared. */
function outputs({ call, q }: Subject): [out: TensorLayout, gradOut: TensorLayout] | undefined {
  const { out, gradOut } = call.tensors;
  const isCopied = q.dim % 8 !== 0 || gradOut?.strides.at(-1) !== 1;
  return out && gradOut && !isCopied ? [out, gradOut] : undefined;
}

const sameSequenceStride: Check = (subject) => {
  const [out, gradOut] = outputs(subject)?.map(({ strides }) => strides.at(-2) ?? 0) ?? [0, 0];
  return (
    out !== gradOut && {
      reason: `the sequence stride of grad_output, ${figure(gradOut)}, is not the output's, ${figure(out)}`,
      ...MATCH_GRAD_OUTPUT,
    }
  );
};

/** Only the sequence stride is checked, but the kernel is given the output's strides for both. */
const sameOtherStrides: Check = (subject) => {
  const pair = outputs(subject);
  if (!pair || sameSequenceStride(subject)) return false;
  const [out, gradOut] = pair;
  return (
    out.shape.some((size, axis) => size > 1 && out.strides[axis] !== gradOut.strides[axis]) && {
      reason: `grad_output has strides ${tuple(gradOut.strides)}, and is read with the output's, ${tuple(out.strides)}`,
      ...MATCH_GRAD_OUTPUT,
    }
  );
};

const ignoredSoftCap = withRemark(features.noSoftCap, 'and ignores the argument without a word');
const unreadGrid = withRemark(
  (subject) => gridHolds('batch')(subject) || gridHolds('heads')(subject),
  "on NVIDIA's GPUs, and the limit of AMD's kernels was not checked",
);
const sampleStride = strideFits('samples', -4, 'Split the heads over several calls, as copies.');

export const FLASH_ATTN_ROCM: Kernel = {
  id: 'flash-attn-rocm',
  library: 'flash-attn',
  name: 'flash-attn (ROCm)',
  checked: [
    ['2.0.4', '2.0.4'],
    ['2.6.2', '2.8.3'],
  ],
  rules: [
    ...INTERFACE_RULES,
    ...foundIn('csrc/flash_attn_rocm/flash_api.cpp of ROCm/flash-attention', [
      ...SHAPE_RULES.map((rule) => ({ ...rule, ...FORK })),
      { id: 'head-dim', check: shapes.headDimUpTo(128), ...FORK },
    ]),
    ...foundIn('csrc/flash_attn_rocm/src/params.hpp of ROCm/flash-attention', [
      { id: 'grad-output-stride', check: sameSequenceStride, inTraining: true, ...FORK },
      {
        id: 'grad-output-layout',
        check: sameOtherStrides,
        effect: 'fails',
        inTraining: true,
        when: isDense,
        ...FORK,
      },
      { id: 'stride-index', check: sampleStride, effect: 'fails', when: isDense, ...FORK },
      { id: 'grid', check: unreadGrid, effect: 'unknown', ...FORK },
    ]),
    ...foundIn('csrc/flash_attn_ck/mha_fwd.cpp', [
      ...SHAPE_RULES.map((rule) => ({ ...rule, ...UPSTREAM })),
      { id: 'head-dim', check: shapes.headDimUpTo(256), ...UPSTREAM },
      { id: 'soft-cap', check: ignoredSoftCap, effect: 'fails', ...UPSTREAM },
      { id: 'stride-index', check: sampleStride, effect: 'fails', when: isDense, ...UPSTREAM },
      { id: 'grid', check: unreadGrid, effect: 'unknown', ...UPSTREAM },
    ]),
    ...foundIn('csrc/flash_attn_ck/mha_bwd.cpp', [
      {
        id: 'head-dim',
        check: shapes.headDimUpTo(128),
        inTraining: true,
        ...UPSTREAM,
        before: '2.7',
      },
    ]),
  ],
};
