/** PyTorch's fused kernel for CPUs. */
import * as features from '../checks/features';
import { maskLastStride, unitLastStride } from '../checks/layout';
import * as shapes from '../checks/shapes';
import { foundIn, type Kernel } from '../rule';
import * as torch from './torch-shared';

export const CPU_FLASH: Kernel = {
  id: 'cpu-flash',
  library: 'torch',
  name: 'PyTorch CPU flash',
  checked: torch.TORCH_CHECKED,
  rules: [
    ...torch.ANY_FUSED,
    ...torch.FIXED_MASK,
    ...foundIn('aten/src/ATen/native/transformers/sdp_utils_cpp.cpp', [
      { id: 'dtype', check: shapes.dtypeAmong(shapes.FLOATS) },
      { id: 'ragged', check: features.noRagged },
      { id: 'dropout', check: features.noDropout },
      { id: 'value-dim', check: shapes.oneHeadDim },
      { id: 'batch-size', check: shapes.oneBatchSize },
      { id: 'heads', check: torch.equalHeads, before: '2.9' },
      { id: 'heads', check: torch.groupedHeads, since: '2.9', before: '2.14' },
      { id: 'heads', check: torch.groupedOrSingleHeads, since: '2.14' },
      { id: 'mask-stride', check: maskLastStride(), before: '2.8' },
      { id: 'last-stride', check: unitLastStride() },
    ]),
  ],
};
