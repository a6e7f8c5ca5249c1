/** PyTorch's fallback, which is written in ordinary operations and the same on every device. */
import { tuple } from '../../format';
import { PAD_ITEMS } from '../checks/changes';
import { type Check, foundIn, type Kernel } from '../rule';
import { isRagged } from '../subject';
import { ANY_BACKEND, ENTRY, equalHeads, TORCH_CHECKED } from './torch-shared';
import * as features from '../checks/features';
import * as shapes from '../checks/shapes';

const batchesBroadcast: Check = ({ q, k, v }) => {
  const batches = [q, k, v].map(({ shape }) => shape.slice(0, -3));
  const disagree = (_: number, axis: number, own: number[]): boolean =>
    !shapes.broadcast(batches.map((batch) => batch.at(axis - own.length) ?? 1));
  return (
    batches.some((batch) => batch.some(disagree)) && {
      reason: `the batches of q, k and v, ${batches.map(tuple).join(', ')}, do not broadcast`,
      change: 'Give all three the same batch.',
    }
  );
};

const headsBroadcast = shapes.headsMatch((subject) => {
  const { q, k, v, call } = subject;
  return call.grouped
    ? shapes.hasDividingHeads(subject)
    : shapes.broadcast([q.heads, k.heads, v.heads]);
});

const groupsCanBeRepeated: Check = ({ q, k, v, call }) => {
  return (
    call.grouped &&
    [q, k, v].some(({ shape }) => shape.length < 3) && {
      reason: 'enable_gqa is on, and an input has no axis of heads',
      change: 'Pass enable_gqa=False.',
      edit: { kind: 'set', fields: { grouped: false } },
    }
  );
};

const contiguousItems: Check = ({ call: { ragged } }) =>
  ragged?.isContiguous === false && {
    reason: 'the nested tensors are not contiguous',
    change:
      ragged.layout === 'jagged'
        ? 'Call .contiguous() on q, k and v before their heads are moved to the front.'
        : 'Call .contiguous() on q, k and v, or build them from a list of their items.',
    edit: { kind: 'set', fields: { ragged: { ...ragged, isContiguous: true } } },
  };

const notCausal: Check = ({ call }) =>
  call.causal && { reason: 'it takes no nested tensor with is_causal', ...PAD_ITEMS };

export const MATH: Kernel = {
  id: 'math',
  library: 'torch',
  name: 'PyTorch math',
  checked: TORCH_CHECKED,
  rules: [
    ...ANY_BACKEND,
    ...foundIn(ENTRY, [
      { id: 'dtype', check: shapes.dtypeAmong(shapes.FLOATS) },
      { id: 'batch-size', check: batchesBroadcast },
      { id: 'heads', check: headsBroadcast },
      { id: 'heads', check: equalHeads, when: isRagged },
      { id: 'grouping', check: groupsCanBeRepeated },
      { id: 'value-count', check: shapes.valuesMatchKeys },
      { id: 'mask-with-causal', check: features.noMaskWithCausal },
      { id: 'nested-contiguous', check: contiguousItems },
      { id: 'nested-causal', check: notCausal, when: isRagged },
    ]),
  ],
};
