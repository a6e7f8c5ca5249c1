/** Two operators of xformers, on NVIDIA GPUs. Causality and windows are given as mask classes. */
import * as features from '../checks/features';
import * as layout from '../checks/layout';
import { gridHolds } from '../checks/limits';
import * as shapes from '../checks/shapes';
import { tuple } from '../checks/wording';
import type { Checked } from '../releases';
import { type Check, foundIn, type Kernel } from '../rule';
import { isDense, isRagged, scoreShape, type Subject } from '../subject';
import type { TensorLayout } from '../types';

const CHECKED: Checked[] = [['0.0.28', '0.0.35']];
const FOLDER = 'xformers/ops/fmha';

const atMostOne = (stride = 1): boolean => stride <= 1;

/** Its tensors are (batch, sequence, head, dim), and it looks at their last stride but one. */
const headStride = ({ shape, strides }: TensorLayout): number[] =>
  shape.length > 3 ? strides.slice(-3, -2) : [];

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

const hasCausalWindow = ({ call }: Subject): boolean =>
  call.causal || call.variant?.window?.after === 0;

const ANY_OPERATOR = foundIn(`${FOLDER}/common.py`, [
  { id: 'one-dtype', check: shapes.oneDtype },
  { id: 'rank', check: shapes.rankAmong([3, 4, 5]) },
  { id: 'rank', check: shapes.rankAmong([3, 4]), inTraining: true },
  { id: 'batch-size', check: shapes.oneBatchSize },
  { id: 'heads', check: shapes.headsMatch() },
  { id: 'key-dim', check: shapes.keysMatchQueries },
  { id: 'value-count', check: shapes.valuesMatchKeys },
  {
    id: 'nested',
    check: features.noNested('Concatenate the items, and pass a BlockDiagonalMask.'),
  },
  { id: 'ragged-mask', check: features.noMask, when: isRagged },
  { id: 'alibi', check: features.onlyAsMask('alibiSlopes') },
  { id: 'soft-cap', check: features.noSoftCap },
]);

export const XFORMERS_FLASH: Kernel = {
  id: 'xformers-flash',
  library: 'xformers',
  name: 'xformers flash',
  checked: CHECKED,
  rules: [
    ...ANY_OPERATOR,
    ...foundIn(`${FOLDER}/flash.py`, [
      { id: 'capability', check: shapes.capabilityFrom(80) },
      { id: 'dtype', check: shapes.dtypeAmong(shapes.HALVES) },
      { id: 'mask', check: features.noMask },
      { id: 'value-dim', check: shapes.oneHeadDim },
      { id: 'head-dim', check: shapes.headDimUpTo(256) },
      { id: 'head-dim-multiple', check: shapes.headDimMultiple(() => 8) },
      { id: 'last-stride', check: layout.unitLastStride(['q'], atMostOne) },
      { id: 'causal-corner', check: features.diagonalFrom('bottom-right') },
      { id: 'deterministic', check: features.notDeterministic, inTraining: true },
      { id: 'grid-batch', check: gridHolds('batch'), effect: 'fails' },
      { id: 'grid-heads', check: gridHolds('heads'), effect: 'fails' },
    ]),
  ],
};

export const XFORMERS_CUTLASS: Kernel = {
  id: 'xformers-cutlass',
  library: 'xformers',
  name: 'xformers cutlass',
  checked: CHECKED,
  rules: [
    ...ANY_OPERATOR,
    ...foundIn(`${FOLDER}/cutlass.py`, [
      { id: 'capability', check: shapes.capabilityUpTo(90) },
      { id: 'dtype', check: shapes.dtypeAmong(['float32', ...shapes.HALVES]) },
      { id: 'dtype', check: shapes.bfloat16NeedsAmpere },
      { id: 'head-dim-multiple', check: shapes.headDimMultiple(layout.gemmAlignment) },
      { id: 'last-stride', check: layout.unitLastStride(['q', 'v'], atMostOne) },
      { id: 'alignment', check: layout.inputsAligned(headStride), when: isDense },
      { id: 'mask-shape', check: fullMask },
      { id: 'bias-alignment', check: layout.biasStridesAligned(layout.vectorOf) },
      { id: 'mask-stride', check: layout.maskLastStride(atMostOne) },
      {
        id: 'window',
        check: features.onlyAsMask('window'),
        when: (call) => !hasCausalWindow(call),
      },
      { id: 'grid-batch', check: gridHolds('batch'), effect: 'fails' },
      { id: 'grid-heads', check: gridHolds('heads'), effect: 'fails' },
    ]),
  ],
};
