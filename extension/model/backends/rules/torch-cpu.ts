/** PyTorch's fused kernel for CPUs. */
import * as features from '../checks/features';
import { unitLastStride } from '../checks/layout';
import * as shapes from '../checks/shapes';
import { type Check, foundIn, type Kernel } from '../rule';
import { ANY_FUSED, ENTRY, isGrouped, SHARED_CHECKS, TORCH_CHECKED } from './torch-shared';

/** With three axes to q, the mask is given four on the way in. */
export const maskOfTwoOrFourAxes: Check = ({ mask, q }) =>
  mask &&
  q.shape.length === 4 &&
  ![2, 4].includes(mask.shape.length) && {
    reason: `the mask has ${mask.shape.length} axes, not 2 or 4`,
    change: 'Give the mask four axes, with unsqueeze(0) or expand().',
    edit: { kind: 'expand-mask' },
  };

export const CPU_FLASH: Kernel = {
  id: 'cpu-flash',
  library: 'torch',
  name: 'PyTorch CPU flash',
  checked: TORCH_CHECKED,
  rules: [
    ...ANY_FUSED,
    ...foundIn(SHARED_CHECKS.replace(/h$/, 'cpp'), [
      { id: 'dtype', check: shapes.dtypeAmong(['float32', 'float64', ...shapes.HALVES]) },
      { id: 'ragged', check: features.noRagged },
      { id: 'dropout', check: features.noDropout },
      { id: 'value-dim', check: shapes.oneHeadDim },
      { id: 'heads', check: shapes.headsMatch(), before: '2.9' },
      { id: 'heads', check: shapes.headsMatch(isGrouped), since: '2.9' },
      { id: 'last-stride', check: unitLastStride() },
      { id: 'mask-rank', check: maskOfTwoOrFourAxes },
      { id: 'learned-mask', check: features.noLearnedMask },
    ]),
    ...foundIn(ENTRY, [
      { id: 'mask-with-causal', check: features.noMaskWithCausal, since: '2.14' },
    ]),
  ],
};
