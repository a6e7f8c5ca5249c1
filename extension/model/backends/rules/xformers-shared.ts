/** What xformers asks for every operator. Causality and windows are given to it as mask classes. */
import * as features from '../checks/features';
import * as shapes from '../checks/shapes';
import type { TensorLayout } from '../../strides';
import type { Checked } from '../releases';
import { type Check, foundIn } from '../rule';
import { isDense, isRagged, type Subject } from '../subject';

export const XFORMERS_CHECKED: Checked[] = [['0.0.28', '0.0.35']];
export const FOLDER = 'xformers/ops/fmha';

export const atMostOne = (stride = 1): boolean => stride <= 1;

/** Its tensors are (batch, sequence, head, dim), and it looks at their last stride but one. */
export const headStrideOf =
  (roles: string[]) =>
  ({ shape, strides }: TensorLayout, role: string): number[] =>
    shape.length > 3 && roles.includes(role) ? strides.slice(-3, -2) : [];

export const hasTwoSidedWindow = ({ call }: Subject): boolean =>
  !call.causal && (call.variant?.window?.after ?? 0) > 0;

const needsMaskClass = ({ call, corner, mask }: Subject): boolean =>
  (call.causal && mask !== undefined) ||
  corner === 'bottom-right' ||
  call.variant?.window !== undefined;

const enoughKeys: Check = ({ q, k, call, corner }) => {
  const { window } = call.variant ?? {};
  const spare = corner === 'top-left' && window ? window.before : 0;
  return (
    (corner === 'bottom-right' || window) &&
    q.length - spare > k.length && {
      reason: `an item has ${q.length} queries and ${k.length} keys, so that some query sees no key`,
      change: 'Leave those queries out of the call.',
    }
  );
};

const window = features.onlyAsMask('window');

export const ANY_OPERATOR = [
  ...foundIn(`${FOLDER}/common.py`, [
    { id: 'one-dtype', check: shapes.oneDtype },
    { id: 'rank', check: shapes.rankAmong([4, 5]), when: needsMaskClass },
    { id: 'rank', check: shapes.rankAmong([3, 4, 5]) },
    { id: 'rank', check: shapes.rankAmong([3, 4]), inTraining: true },
    { id: 'batch-size', check: shapes.oneBatchSize },
    { id: 'heads', check: shapes.headsMatch() },
    { id: 'key-dim', check: shapes.keysMatchQueries },
    { id: 'value-count', check: shapes.valuesMatchKeys },
    { id: 'empty-sequence', check: shapes.noEmptySequence, effect: 'unknown' },
  ]),
  ...foundIn(`${FOLDER}/attn_bias.py`, [
    {
      id: 'nested',
      check: features.noNested('Concatenate the items, and pass a BlockDiagonalMask.'),
    },
    { id: 'ragged-mask', check: features.noMask, when: isRagged },
    { id: 'keyless-query', check: enoughKeys, when: isRagged },
    {
      id: 'mask-with-causal',
      check: features.noMaskWithCausal,
      when: ({ corner }) => corner === 'bottom-right',
    },
    { id: 'window', check: window, when: ({ mask }) => mask !== undefined },
    {
      id: 'window',
      check: window,
      when: (subject) => isDense(subject) && subject.corner === 'top-left',
    },
    {
      id: 'window',
      check: window,
      when: (subject) => isRagged(subject) && hasTwoSidedWindow(subject),
    },
    { id: 'alibi', check: features.onlyAsMask('alibiSlopes') },
    { id: 'soft-cap', check: features.noSoftCap },
  ]),
];
