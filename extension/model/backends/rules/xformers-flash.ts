/** xformers' operator for FlashAttention-2, with the kernel of the PyTorch release that it asks for. */
import { gridRows } from '../checks/limits';
import { type Check, foundIn, type Kernel } from '../rule';
import { INPUTS, isDense, type Subject } from '../subject';
import { FLASH_LAUNCH } from './torch-flash';
import * as features from '../checks/features';
import * as layout from '../checks/layout';
import * as shapes from '../checks/shapes';
import * as xformers from './xformers-shared';

const hasLittleSharedMemory = ({ capability }: Subject): boolean =>
  capability > 80 && capability !== 90;

/** With five axes, it views the groups and their heads as one axis. */
const groupsFold: Check = (subject) => {
  const odd = INPUTS.filter((role) => {
    const { shape, strides } = subject[role];
    const isTrivial = shape.length !== 5 || shape[1] === 1 || shape[2] === 1 || strides[2] === 0;
    return !isTrivial && strides[1] !== strides[2] * shape[2];
  });
  return (
    odd.length > 0 && {
      reason: `the groups and heads of ${odd[0]} do not follow each other in memory`,
      change: `Copy ${odd.join(', ')} with .contiguous().`,
      edit: { kind: 'copy', roles: odd },
    }
  );
};

export const XFORMERS_FLASH: Kernel = {
  id: 'xformers-flash',
  library: 'xformers',
  name: 'xformers flash',
  checked: xformers.XFORMERS_CHECKED,
  rules: [
    ...xformers.ANY_OPERATOR,
    ...foundIn(`${xformers.FOLDER}/flash.py`, [
      { id: 'capability', check: shapes.capabilityFrom(80) },
      { id: 'dtype', check: shapes.dtypeAmong(shapes.HALVES) },
      { id: 'mask', check: features.noMask },
      { id: 'value-dim', check: shapes.oneHeadDim },
      { id: 'head-dim', check: shapes.headDimUpTo(256) },
      { id: 'head-dim-multiple', check: shapes.headDimMultiple(() => 8) },
      { id: 'last-stride', check: layout.unitLastStride(['q'], xformers.atMostOne) },
      {
        id: 'alignment',
        check: layout.inputsAligned(xformers.headStrideOf(['q']), () => 8),
        when: isDense,
      },
      { id: 'group-layout', check: groupsFold },
      { id: 'causal-corner', check: features.diagonalFrom('bottom-right') },
      { id: 'deterministic', check: features.notDeterministic, inTraining: true },
      {
        id: 'wide-head',
        check: features.wideHeadFits((dim, hasDropout) => dim > 224 && hasDropout),
        inTraining: true,
        when: hasLittleSharedMemory,
      },
    ]),
    ...foundIn(FLASH_LAUNCH, [
      { id: 'capability', check: shapes.capabilityUpTo(90), effect: 'fails', before: '0.0.30' },
      {
        id: 'wide-head',
        check: features.wideHeadFits((dim) => dim > 192 && dim <= 224),
        effect: 'fails',
        inTraining: true,
        when: ({ capability }) => capability === 86 || capability === 89,
        before: '0.0.33',
      },
      { id: 'last-stride', check: layout.unitLastStride(), effect: 'fails' },
      { id: 'alignment', check: layout.uncheckedAlignment, effect: 'unknown', when: isDense },
      ...gridRows({ effect: 'fails' }),
    ]),
  ],
};
