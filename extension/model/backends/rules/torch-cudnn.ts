/**
 * What PyTorch checks before it hands a call to cuDNN, whose own checks are closed. Some rules turn
 * on cuDNN's version, and stand here under the PyTorch release whose PyPI build ships it.
 */
import * as features from '../checks/features';
import { maskLastStride, unitLastStride } from '../checks/layout';
import { gridHolds } from '../checks/limits';
import * as shapes from '../checks/shapes';
import { type Check, foundIn, type Kernel } from '../rule';
import { maskOfTwoOrFourAxes } from './torch-cpu';
import { ANY_FUSED, CUDA_CHECKS, TORCH_CHECKED } from './torch-shared';

const severalKeys: Check = ({ k }) =>
  k.length === 1 && {
    reason: 'there is only one key',
    change: 'Skip the call: attention over one key returns its value.',
  };

export const CUDNN: Kernel = {
  id: 'cudnn',
  library: 'torch',
  name: 'PyTorch cuDNN',
  checked: TORCH_CHECKED,
  rules: [
    ...ANY_FUSED,
    ...foundIn(CUDA_CHECKS, [
      { id: 'capability', check: shapes.capabilityFrom(80) },
      { id: 'capability', check: shapes.capabilityUpTo(90), before: '2.7' },
      { id: 'dtype', check: shapes.dtypeAmong(shapes.HALVES) },
      { id: 'ragged', check: features.noRagged },
      { id: 'deterministic', check: features.notDeterministic },
      { id: 'head-dim', check: shapes.headDimUpTo(128) },
      { id: 'head-dim-multiple', check: shapes.headDimMultiple(() => 8) },
      { id: 'one-key', check: severalKeys },
      { id: 'last-stride', check: unitLastStride() },
      { id: 'mask-stride', check: maskLastStride() },
      { id: 'mask-rank', check: maskOfTwoOrFourAxes },
      { id: 'learned-mask', check: features.noLearnedMask },
      { id: 'grid-batch', check: gridHolds('batch'), since: '2.14' },
      { id: 'grid-heads', check: gridHolds('heads'), since: '2.14' },
    ]),
  ],
};
