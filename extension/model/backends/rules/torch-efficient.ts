/** PyTorch's memory-efficient kernel, on NVIDIA GPUs. */
import * as features from '../checks/features';
import * as layout from '../checks/layout';
import * as limits from '../checks/limits';
import * as shapes from '../checks/shapes';
import { type Check, foundIn, type Kernel } from '../rule';
import { isDense } from '../subject';
import {
  ANY_FUSED,
  CUDA_CHECKS,
  ENTRY,
  hasOneKeyHead,
  isGrouped,
  isStrided,
  TORCH_CHECKED,
} from './torch-shared';

export const LAUNCH = 'aten/src/ATen/native/transformers/cuda/attention.cu';
export const KERNEL = 'aten/src/ATen/native/transformers/cuda/mem_eff_attention/kernel_forward.h';

const sharedHeads = shapes.headsMatch((call) => isGrouped(call) || hasOneKeyHead(call));

const noStridedTraining: Check = ({ call: { ragged } }) =>
  ragged && {
    reason: 'it does not train on strided nested tensors',
    change: 'Build them with layout=torch.jagged.',
    edit: { kind: 'set', fields: { ragged: { ...ragged, layout: 'jagged' } } },
  };

export const EFFICIENT: Kernel = {
  id: 'efficient',
  library: 'torch',
  name: 'PyTorch efficient',
  checked: TORCH_CHECKED,
  rules: [
    ...ANY_FUSED,
    ...foundIn(CUDA_CHECKS, [
      { id: 'capability', check: shapes.capabilityUpTo(90), before: '2.7' },
      { id: 'dtype', check: shapes.dtypeAmong(['float32', ...shapes.HALVES]) },
      { id: 'dtype', check: shapes.bfloat16NeedsAmpere },
      { id: 'head-dim-multiple', check: shapes.headDimMultiple(layout.gemmAlignment) },
      { id: 'heads', check: shapes.headsMatch(), before: '2.14' },
      { id: 'heads', check: sharedHeads, since: '2.14' },
      { id: 'last-stride', check: layout.unitLastStride() },
      { id: 'mask-stride', check: layout.maskLastStride() },
      { id: 'nested-training', check: noStridedTraining, inTraining: true, when: isStrided },
    ]),
    ...foundIn(ENTRY, [
      { id: 'bias-alignment', check: layout.biasStridesAligned(() => 8), effect: 'copies' },
    ]),
    ...foundIn(LAUNCH, [
      {
        id: 'bias-dtype',
        check: features.maskDtypeAmong(({ q }) => ['bool', q.dtype]),
        effect: 'fails',
      },
      { id: 'grid-batch', check: limits.gridHolds('batch'), effect: 'fails', before: '2.8' },
      { id: 'grid-heads', check: limits.gridHolds('heads'), effect: 'fails', before: '2.16' },
    ]),
    ...foundIn(KERNEL, [
      {
        id: 'alignment',
        check: layout.inputsAligned(layout.rowStarts),
        effect: 'fails',
        when: isDense,
      },
    ]),
  ],
};
