/** xformers' operator for the memory-efficient kernel of the PyTorch release that it asks for. */
import * as features from '../checks/features';
import * as layout from '../checks/layout';
import * as limits from '../checks/limits';
import * as shapes from '../checks/shapes';
import { tuple } from '../../format';
import { type Check, foundIn, type Kernel } from '../rule';
import { isDense, scoreShape, type Subject } from '../subject';
import * as kernel from './efficient-kernel';
import * as xformers from './xformers-shared';

const fullMask: Check = ({ mask, call }) => {
  const scores = scoreShape(call.tensors);
  return (
    mask &&
    mask.shape.join() !== scores.join() && {
      reason: `the bias is ${tuple(mask.shape)}, not ${tuple(scores)}`,
      change: `Pass bias.expand${tuple(scores)}.`,
      edit: { kind: 'expand-mask' },
    }
  );
};

const biasDtype = features.maskDtypeAmong(({ q }) => [q.dtype]);
const window = features.onlyAsMask('window');
const hasHeads = (subject: Subject): boolean => isDense(subject) && subject.q.shape.length > 3;
const hasBias = ({ mask }: Subject): boolean => mask?.dtype.includes('float') === true;
const hasBackwardForWindow = ({ call, corner }: Subject): boolean =>
  call.ragged !== undefined && corner !== 'bottom-right';

export const XFORMERS_CUTLASS: Kernel = {
  id: 'xformers-cutlass',
  library: 'xformers',
  name: 'xformers cutlass',
  checked: xformers.XFORMERS_CHECKED,
  rules: [
    ...xformers.ANY_OPERATOR,
    ...foundIn(`${xformers.FOLDER}/cutlass.py`, [
      { id: 'capability', check: shapes.capabilityUpTo(90), since: '0.0.33' },
      { id: 'dtype', check: shapes.dtypeAmong(['float32', ...shapes.HALVES]) },
      { id: 'dtype', check: shapes.bfloat16NeedsAmpere },
      { id: 'head-dim-multiple', check: shapes.headDimMultiple(layout.gemmAlignment) },
      { id: 'last-stride', check: layout.unitLastStride(['q', 'v'], xformers.atMostOne) },
      {
        id: 'last-stride',
        check: layout.unitLastStride(['k'], xformers.atMostOne),
        inTraining: true,
      },
      {
        id: 'alignment',
        check: layout.inputsAligned(xformers.headStrideOf(['q', 'v'])),
        when: isDense,
      },
      {
        id: 'alignment',
        check: layout.inputsAligned(xformers.headStrideOf(['k'])),
        when: isDense,
        inTraining: true,
      },
      { id: 'bias-dtype', check: biasDtype, when: (subject) => !hasBias(subject) },
      { id: 'mask-shape', check: fullMask },
      { id: 'bias-alignment', check: layout.biasStridesAligned(layout.vectorOf), when: hasBias },
      { id: 'mask-stride', check: layout.maskLastStride(xformers.atMostOne) },
      { id: 'mask-with-causal', check: features.noMaskWithCausal, inTraining: true },
      { id: 'window', check: window, when: xformers.hasTwoSidedWindow },
      {
        id: 'window',
        check: window,
        when: (subject) => !hasBackwardForWindow(subject),
        inTraining: true,
      },
    ]),
    ...foundIn(kernel.LAUNCH, [
      { id: 'capability', check: shapes.capabilityUpTo(90), effect: 'fails', before: '0.0.30' },
      { id: 'last-stride', check: layout.unitLastStride(), effect: 'fails' },
      { id: 'mask-stride', check: layout.maskLastStride(), effect: 'fails' },
      { id: 'bias-dtype', check: biasDtype, effect: 'fails' },
      { id: 'bias-only', check: kernel.learnsMoreThanBias, effect: 'fails' },
      { id: 'bias-start', check: kernel.biasStart, effect: 'unknown' },
      { id: 'stride-index', check: limits.headStrideFits, effect: 'fails', when: hasHeads },
      ...limits.gridRows({ effect: 'fails' }),
    ]),
    ...kernel.EFFICIENT_KERNEL,
    // Whether these wrap depends on the release of PyTorch.
    ...foundIn(
      kernel.KERNEL,
      kernel.WRAPPING.map((row) => ({ ...row, effect: 'unknown', before: undefined })),
    ),
  ],
};
