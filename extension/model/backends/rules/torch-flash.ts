/** PyTorch's copy of FlashAttention-2, on NVIDIA GPUs. */
import * as features from '../checks/features';
import { uncheckedAlignment, unitLastStride } from '../checks/layout';
import { gridHolds } from '../checks/limits';
import * as shapes from '../checks/shapes';
import { foundIn, type Kernel } from '../rule';
import { isDense, isRagged } from '../subject';
import {
  ANY_FUSED,
  CUDA_CHECKS,
  ENTRY,
  hasOneKeyHead,
  isGrouped,
  TORCH_CHECKED,
} from './torch-shared';

const LAUNCH = 'aten/src/ATen/native/transformers/cuda/flash_attn/flash_api.cpp';

const wideHead = features.wideHeadFits(
  (dim, hasDropout) => dim > 192 && (dim <= 224 || hasDropout),
);
const sharedHeads = shapes.headsMatch((call) => isGrouped(call) || hasOneKeyHead(call));

export const FLASH: Kernel = {
  id: 'flash',
  library: 'torch',
  name: 'PyTorch flash',
  checked: TORCH_CHECKED,
  rules: [
    ...ANY_FUSED,
    ...foundIn(CUDA_CHECKS, [
      { id: 'capability', check: shapes.capabilityFrom(80) },
      { id: 'capability', check: shapes.capabilityUpTo(90), before: '2.7' },
      { id: 'dtype', check: shapes.dtypeAmong(shapes.HALVES) },
      { id: 'mask', check: features.noMask },
      { id: 'value-dim', check: shapes.oneHeadDim },
      { id: 'head-dim', check: shapes.headDimUpTo(256) },
      { id: 'head-dim-multiple', check: shapes.headDimMultiple(() => 8), when: isRagged },
      { id: 'heads', check: shapes.headsMatch(isGrouped), before: '2.14' },
      { id: 'heads', check: sharedHeads, since: '2.14' },
      { id: 'last-stride', check: unitLastStride(), when: ({ q }) => q.dim !== 1 },
      { id: 'causal-corner', check: features.diagonalFrom('bottom-right'), when: isDense },
      {
        id: 'wide-head',
        check: wideHead,
        inTraining: true,
        when: ({ capability }) => [86, 89, 120].includes(capability),
      },
      { id: 'grid-batch', check: gridHolds('batch'), when: isDense, since: '2.16' },
      { id: 'grid-heads', check: gridHolds('heads'), when: isDense, since: '2.16' },
    ]),
    ...foundIn(ENTRY, [
      { id: 'head-dim-multiple', check: shapes.headDimMultiple(() => 8), effect: 'copies' },
    ]),
    ...foundIn(LAUNCH, [
      { id: 'grid-batch', check: gridHolds('batch'), effect: 'fails' },
      { id: 'grid-heads', check: gridHolds('heads'), effect: 'fails' },
      { id: 'alignment', check: uncheckedAlignment, effect: 'unknown', when: isDense },
    ]),
  ],
};
