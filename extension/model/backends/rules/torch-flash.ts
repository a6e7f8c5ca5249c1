/** PyTorch's copy of FlashAttention-2, on NVIDIA GPUs. */
import { uncheckedAlignment, unitLastStride } from '../checks/layout';
import { gridRows } from '../checks/limits';
import { foundIn, type Kernel } from '../rule';
import { isDense, isRagged } from '../subject';
import * as features from '../checks/features';
import * as shapes from '../checks/shapes';
import * as torch from './torch-shared';

export const FLASH_LAUNCH = 'aten/src/ATen/native/transformers/cuda/flash_attn/flash_api.cpp';

const wideHead = features.wideHeadFits(
  (dim, hasDropout) => dim > 192 && (dim <= 224 || hasDropout),
);

export const FLASH: Kernel = {
  id: 'flash',
  library: 'torch',
  name: 'PyTorch flash',
  checked: torch.TORCH_CHECKED,
  rules: [
    ...torch.ANY_FUSED,
    ...torch.NESTED,
    ...foundIn(torch.CUDA_CHECKS, [
      { id: 'capability', check: shapes.capabilityFrom(80) },
      { id: 'capability', check: shapes.capabilityUpTo(90), before: '2.7' },
      { id: 'dtype', check: shapes.dtypeAmong(shapes.HALVES) },
      { id: 'mask', check: features.noMask },
      { id: 'value-dim', check: shapes.oneHeadDim },
      { id: 'head-dim', check: shapes.headDimUpTo(256) },
      { id: 'head-dim-multiple', check: shapes.headDimMultiple(() => 8), when: isRagged },
      { id: 'rank', check: shapes.rankAmong([4]), when: ({ corner }) => corner === 'bottom-right' },
      { id: 'batch-size', check: shapes.oneBatchSize },
      { id: 'heads', check: torch.groupedHeads, when: isDense, before: '2.14' },
      { id: 'heads', check: torch.groupedOrSingleHeads, when: isDense, since: '2.14' },
      { id: 'last-stride', check: unitLastStride(), when: ({ q }) => q.dim !== 1 },
      { id: 'causal-corner', check: features.diagonalFrom('bottom-right'), when: isDense },
      {
        id: 'wide-head',
        check: wideHead,
        inTraining: true,
        when: ({ capability }) => [86, 89, 120].includes(capability),
      },
      ...gridRows({ when: isDense, since: '2.15' }),
    ]),
    ...foundIn(torch.ENTRY, [
      { id: 'head-dim-multiple', check: shapes.headDimMultiple(() => 8), effect: 'copies' },
    ]),
    ...foundIn(FLASH_LAUNCH, [
      ...gridRows({ effect: 'fails' }),
      {
        id: 'causal-corner',
        check: features.diagonalFrom('bottom-right'),
        effect: 'unknown',
        when: isRagged,
      },
      { id: 'value-count', check: shapes.valuesMatchKeys, effect: 'fails' },
      { id: 'alignment', check: uncheckedAlignment, effect: 'unknown', when: isDense },
    ]),
  ],
};
