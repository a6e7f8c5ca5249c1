/** The flash-attn package, on NVIDIA GPUs. */
import { DISABLE_DROPOUT } from '../checks/changes';
import { uncheckedAlignment, unitLastStride } from '../checks/layout';
import { elementOffsetFits, gridRows } from '../checks/limits';
import { type Check, foundIn, type Kernel, type Row } from '../rule';
import { isDense, type Subject } from '../subject';
import * as features from '../checks/features';
import * as shapes from '../checks/shapes';

const INTERFACE = 'flash_attn/flash_attn_interface.py';

/** The Python side, which the builds for NVIDIA and AMD share. */
export const INTERFACE_RULES = foundIn(INTERFACE, [
  { id: 'mask', check: features.noMask },
  {
    id: 'nested',
    check: features.noNested('Pass their values and offsets to flash_attn_varlen_func.'),
  },
  { id: 'causal-corner', check: features.diagonalFrom('top-left'), before: '2.1' },
  { id: 'causal-corner', check: features.diagonalFrom('bottom-right'), since: '2.1' },
  { id: 'window', check: features.arrivesIn('window', '2.3.0'), before: '2.3' },
  { id: 'alibi', check: features.arrivesIn('alibiSlopes', '2.4.0'), before: '2.4' },
  { id: 'soft-cap', check: features.arrivesIn('softCap', '2.6.0'), before: '2.6' },
  { id: 'last-stride', check: unitLastStride(), effect: 'copies' },
  { id: 'head-dim-multiple', check: shapes.headDimMultiple(() => 8), effect: 'copies' },
]);

/** What every build checks on its way into C++. */
export const SHAPE_RULES: Row[] = [
  { id: 'dtype', check: shapes.dtypeAmong(shapes.HALVES) },
  { id: 'one-dtype', check: shapes.oneDtype },
  { id: 'rank', check: shapes.rankAmong([4]) },
  { id: 'batch-size', check: shapes.oneBatchSize },
  { id: 'heads', check: shapes.headsMatch(shapes.hasGroups) },
  { id: 'key-dim', check: shapes.keysMatchQueries },
  { id: 'value-dim', check: shapes.oneHeadDim },
  { id: 'value-count', check: shapes.valuesMatchKeys },
  { id: 'empty-sequence', check: shapes.noEmptySequence, effect: 'unknown', when: isDense },
];

const noCapWithDropout: Check = ({ call }) =>
  call.variant?.softCap !== undefined &&
  call.dropout > 0 && {
    reason: `it cannot have a soft cap and a dropout of ${call.dropout} together`,
    ...DISABLE_DROPOUT,
  };

const wideHead = {
  id: 'wide-head',
  inTraining: true as const,
  when: ({ capability }: Subject) => [86, 89].includes(capability),
};

export const FLASH_ATTN: Kernel = {
  id: 'flash-attn',
  library: 'flash-attn',
  name: 'flash-attn',
  checked: [['2.0.0', '2.8.3']],
  rules: [
    ...INTERFACE_RULES,
    ...foundIn('csrc/flash_attn/flash_api.cpp', [
      ...SHAPE_RULES,
      { id: 'capability', check: shapes.capabilityFrom(80) },
      { id: 'capability', check: shapes.capabilityUpTo(90), before: '2.7.3' },
      { id: 'head-dim', check: shapes.headDimUpTo(256) },
      { id: 'soft-cap-dropout', check: noCapWithDropout, since: '2.6' },
      { ...wideHead, check: features.wideHeadFits((dim) => dim > 192), before: '2.5.5' },
      {
        ...wideHead,
        check: features.wideHeadFits((dim, hasDropout) => dim > 192 && (dim <= 224 || hasDropout)),
        since: '2.5.5',
        before: '2.6.2',
      },
      {
        ...wideHead,
        check: features.wideHeadFits((dim, hasDropout) => dim > 192 && hasDropout),
        since: '2.6.2',
        before: '2.7.3',
      },
      { id: 'alignment', check: uncheckedAlignment, effect: 'unknown', when: isDense },
    ]),
    ...foundIn('csrc/flash_attn/src/flash_fwd_launch_template.h', [
      ...gridRows({ effect: 'fails' }),
    ]),
    ...foundIn('csrc/flash_attn/src/kernel_traits.h', [
      {
        id: 'element-index',
        check: elementOffsetFits,
        effect: 'fails',
        when: isDense,
        before: '2.5',
      },
    ]),
  ],
};
