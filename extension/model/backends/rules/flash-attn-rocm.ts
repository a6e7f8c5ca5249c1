/**
 * The flash-attn package, on AMD GPUs: AMD's fork, which calls itself 2.0.4, and the Composable
 * Kernel build that upstream has had since 2.6.2.
 */
import { grouped, tuple } from '../../format';
import { extentOf, sizeOf } from '../../heads';
import { HOOK_LIKE_OUTPUT, type TensorLayout } from '../../strides';
import { gridHolds, strideFits } from '../checks/limits';
import { all, type Check, type Fault, foundIn, type Kernel, withRemark } from '../rule';
import { isDense, sizesOf, type Subject } from '../subject';
import { INTERFACE_RULES, SHAPE_RULES } from './flash-attn';
import * as features from '../checks/features';
import * as shapes from '../checks/shapes';

const FORK = { before: '2.0.5' };
const UPSTREAM = { since: '2.6.2' };

const MATCH_GRAD_OUTPUT: Pick<Fault, 'change' | 'edit'> = {
  change: `Give the gradient the layout of the output: ${HOOK_LIKE_OUTPUT}.`,
  edit: { kind: 'match-grad-output' },
};

/** The layout that the kernel sees: a tensor whose last stride is not 1 is copied first. */
function asPassed(tensor: TensorLayout): TensorLayout {
  if (tensor.strides.at(-1) === 1) return tensor;
  const { heads, length, dim } = sizesOf(tensor);
  return {
    ...tensor,
    strides: [length * heads * dim, dim, heads * dim, 1].slice(-tensor.shape.length),
  };
}

/** Padding the head dimension copies every tensor into one layout. */
const isPadded = ({ q }: Subject): boolean => q.dim % 8 !== 0;

function outputs(subject: Subject): [out: TensorLayout, gradOut: TensorLayout] | undefined {
  const { out, gradOut } = subject.call.tensors;
  return out && gradOut && !isPadded(subject) ? [asPassed(out), asPassed(gradOut)] : undefined;
}

function stepsDiffer(one: TensorLayout, other: TensorLayout): boolean {
  return one.shape.some((size, axis) => size > 1 && one.strides[axis] !== other.strides[axis]);
}

const sameSequenceStride: Check = (subject) => {
  const [out, gradOut] = outputs(subject)?.map(({ strides }) => strides.at(-2) ?? 0) ?? [0, 0];
  return (
    out !== gradOut && {
      reason: `the sequence stride of grad_output, ${grouped(gradOut)}, is not the output's, ${grouped(out)}`,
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
    stepsDiffer(out, gradOut) && {
      reason: `grad_output has strides ${tuple(gradOut.strides)}, and is read with the output's, ${tuple(out.strides)}`,
      ...MATCH_GRAD_OUTPUT,
    }
  );
};

const valuesLaidLikeKeys: Check = (subject) => {
  const [k, v] = [subject.k, subject.v].map(asPassed);
  return (
    !isPadded(subject) &&
    k.shape.join() === v.shape.join() &&
    stepsDiffer(k, v) && {
      reason: `v has strides ${tuple(v.strides)}, and is read with those of k, ${tuple(k.strides)}`,
      change: 'Call .contiguous() on both.',
      edit: { kind: 'copy', roles: ['k', 'v'] },
    }
  );
};

const queriesWithoutGaps: Check = (subject) =>
  !isPadded(subject) &&
  subject.q.length > 0 &&
  extentOf(asPassed(subject.q)) > sizeOf(subject.q.shape) && {
    reason: 'q is a slice of a wider tensor, which suits only the packed functions',
    change: 'Call .contiguous() on q.',
    edit: { kind: 'copy', roles: ['q'] },
  };

const ignoredSoftCap = withRemark(features.noSoftCap, 'and silently ignores the argument');
const unreadGrid = withRemark(
  (subject) => gridHolds('batch')(subject) || gridHolds('heads')(subject),
  "at least on NVIDIA's GPUs",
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
    ...foundIn(
      'csrc/flash_attn_rocm/flash_api.cpp of ROCm/flash-attention',
      all(FORK, [...SHAPE_RULES, { id: 'head-dim', check: shapes.headDimUpTo(128) }]),
    ),
    ...foundIn(
      'csrc/flash_attn_rocm/src/params.hpp of ROCm/flash-attention',
      all(FORK, [
        { id: 'grad-output-stride', check: sameSequenceStride, inTraining: true },
        ...all({ when: isDense }, [
          { id: 'grad-output-layout', check: sameOtherStrides, effect: 'fails', inTraining: true },
          { id: 'value-layout', check: valuesLaidLikeKeys, effect: 'fails' },
          { id: 'query-gaps', check: queriesWithoutGaps, effect: 'unknown', inTraining: true },
          { id: 'stride-index', check: sampleStride, effect: 'fails' },
        ]),
        { id: 'grid', check: unreadGrid, effect: 'unknown' },
      ]),
    ),
    ...foundIn(
      'csrc/flash_attn_ck/mha_fwd.cpp',
      all(UPSTREAM, [
        ...SHAPE_RULES,
        { id: 'head-dim', check: shapes.headDimUpTo(256) },
        { id: 'soft-cap', check: ignoredSoftCap, effect: 'fails' },
        { id: 'stride-index', check: sampleStride, effect: 'fails', when: isDense },
        { id: 'grid', check: unreadGrid, effect: 'unknown' },
      ]),
    ),
    ...foundIn(
      'csrc/flash_attn_ck/mha_bwd.cpp',
      all(UPSTREAM, [
        { id: 'head-dim', check: shapes.headDimUpTo(128), inTraining: true, before: '2.7' },
      ]),
    ),
  ],
};
