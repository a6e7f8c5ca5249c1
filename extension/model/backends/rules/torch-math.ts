/** PyTorch's fallback, which is written in ordinary operations and the same on every device. */
import * as features from '../checks/features';
import * as shapes from '../checks/shapes';
import { tuple } from '../checks/wording';
import { type Check, foundIn, type Kernel } from '../rule';
import { isRagged } from '../subject';
import { ANY_BACKEND, ENTRY, TORCH_CHECKED } from './torch-shared';

function broadcast(sizes: number[]): boolean {
  return new Set(sizes.filter((size) => size !== 1)).size <= 1;
}

const batchesBroadcast: Check = ({ q, k, v }) => {
  const batches = [q, k, v].map(({ shape }) => shape.slice(0, -3));
  const disagree = (_: number, axis: number, own: number[]): boolean =>
    !broadcast(batches.map((batch) => batch.at(axis - own.length) ?? 1));
  return (
    batches.some((batch) => batch.some(disagree)) && {
      reason: `the batches of q, k and v, ${batches.map(tuple).join(', ')}, do not broadcast`,
      change: 'Give all three the same batch.',
    }
  );
};

const headsBroadcast = shapes.headsMatch((subject) => {
  const { q, k, v, call } = subject;
  return call.grouped ? shapes.hasDividingHeads(subject) : broadcast([q.heads, k.heads, v.heads]);
});

const contiguousItems: Check = ({ call: { ragged } }) =>
  ragged?.isContiguous === false && {
    reason: 'the nested tensors are not contiguous',
    change: 'Build them again from a list of their items.',
    edit: { kind: 'set', fields: { ragged: { ...ragged, isContiguous: true } } },
  };

const notCausal: Check = ({ call }) =>
  call.causal && {
    reason: 'it takes no nested tensor with is_causal',
    change: 'Pad the items to one length, and mask the padding.',
    edit: { kind: 'set', fields: { ragged: undefined } },
  };

export const MATH: Kernel = {
  id: 'math',
  library: 'torch',
  name: 'PyTorch math',
  checked: TORCH_CHECKED,
  rules: [
    ...ANY_BACKEND,
    ...foundIn(ENTRY, [
      { id: 'dtype', check: shapes.dtypeAmong(['float32', 'float64', ...shapes.HALVES]) },
      { id: 'batch-size', check: batchesBroadcast },
      { id: 'heads', check: headsBroadcast },
      { id: 'value-count', check: shapes.valuesMatchKeys },
      { id: 'mask-with-causal', check: features.noMaskWithCausal },
      { id: 'nested-contiguous', check: contiguousItems },
      { id: 'nested-causal', check: notCausal, when: isRagged },
    ]),
  ],
};
