/**
 * What PyTorch checks before it hands a call to cuDNN, whose own checks are closed. Some rules turn
 * on cuDNN's version, and stand here under the PyTorch release whose PyPI build ships it.
 */
import { maskLastStride, uncheckedAlignment, unitLastStride } from '../checks/layout';
import { gridRows } from '../checks/limits';
import { all, type Check, foundIn, type Kernel, type Row } from '../rule';
import { isDense, type Subject } from '../subject';
import { maskSpansKeys } from './torch-efficient';
import * as features from '../checks/features';
import * as shapes from '../checks/shapes';
import * as torch from './torch-shared';

const severalKeys: Check = ({ k }) =>
  k.length === 1 && {
    reason: 'there is only one key',
    change: 'Skip the call: attention over one key returns its value.',
  };

const severalQueries =
  (setting: string): Check =>
  ({ q }) =>
    q.length === 1 && {
      reason: `it takes no single query ${setting}`,
      change: 'Use another backend for decoding.',
    };

const dropoutInSixteenths: Check = ({ call: { dropout } }) => {
  const nearest = Math.max(Math.round(dropout * 16), 1) / 16;
  return (
    !Number.isInteger(dropout * 16) && {
      reason: `the dropout, ${dropout}, is not a multiple of 1/16`,
      change: `Pass a dropout of ${nearest}.`,
      edit: { kind: 'set', fields: { dropout: nearest } },
    }
  );
};

const isMultiLatent = ({ q, v }: Subject): boolean => q.dim === 192 && v.dim === 128;

const wideHeadTrains: Check = (subject) => {
  const dim = Math.max(subject.q.dim, subject.v.dim);
  const isFull = subject.q.dim === 256 && subject.v.dim === 256;
  return (
    dim > 128 &&
    dim <= 256 &&
    !isFull &&
    !isMultiLatent(subject) && {
      reason: `above 128 it trains only head dimensions of 256 and 256, or 192 and 128, not ${subject.q.dim} and ${subject.v.dim}`,
      change: 'Pad q, k and v with zeros to 256, keep the scale, and slice the output back.',
      edit: { kind: 'pad-dims', dim: 256, valueDim: 256 },
    }
  );
};

const maskFitsQueries: Check = ({ mask, q }) =>
  mask?.shape.length === 4 &&
  [0, 1].some((axis) => mask.shape[axis] !== 1 && mask.shape[axis] !== q.shape[axis]) && {
    reason: 'the mask has more samples or heads than q',
    change: 'Expand q to the samples and heads of the mask.',
    edit: { kind: 'expand-inputs' },
  };

const longQueries: Check = ({ q }) =>
  q.length <= 128 && {
    reason: `the longest item has ${q.length} queries, not more than 128`,
    change: 'Pad the items to one length, and mask the padding.',
  };

const isB200 = ({ capability }: Subject): boolean => capability === 100;
const isDataCentre = ({ capability }: Subject): boolean => capability === 90 || capability === 100;
const [upTo128, upTo256] = [shapes.headDimUpTo(128), shapes.headDimUpTo(256)];
const dividingHeads = (subject: Subject): boolean =>
  subject.call.grouped === true && shapes.hasDividingHeads(subject);

const DENSE: Row[] = [
  { id: 'head-dim', check: upTo128, before: '2.8' },
  { id: 'head-dim', check: upTo128, when: (subject) => !isDataCentre(subject), since: '2.8' },
  { id: 'head-dim', check: upTo128, when: isB200, since: '2.8', before: '2.11' },
  {
    id: 'head-dim',
    check: upTo128,
    when: (subject) => isB200(subject) && !isMultiLatent(subject),
    since: '2.11',
    before: '2.14',
  },
  { id: 'head-dim', check: upTo256, since: '2.8' },
  { id: 'wide-head', check: wideHeadTrains, when: isDataCentre, inTraining: true, since: '2.14' },
  { id: 'head-dim-multiple', check: shapes.headDimMultiple(() => 8) },
  { id: 'batch-size', check: shapes.oneBatchSize, since: '2.8' },
  { id: 'batch-size', check: shapes.oneBatchSize, effect: 'unknown', before: '2.8' },
  { id: 'heads', check: shapes.headsMatch(dividingHeads), effect: 'unknown', before: '2.8' },
  { id: 'mask-heads', check: maskFitsQueries, before: '2.8' },
  { id: 'heads', check: shapes.headsMatch(dividingHeads), since: '2.8', before: '2.14' },
  {
    id: 'heads',
    check: shapes.headsMatch((subject) => dividingHeads(subject) || torch.hasOneKeyHead(subject)),
    since: '2.14',
  },
  { id: 'one-key', check: severalKeys, since: '2.6' },
  { id: 'one-key', check: severalKeys, effect: 'unknown', before: '2.6' },
  {
    id: 'one-query',
    check: severalQueries('with dropout'),
    when: ({ call }) => call.dropout > 0,
    since: '2.9',
  },
  { id: 'one-query', check: severalQueries('in this release'), since: '2.6', before: '2.9' },
  {
    id: 'one-query',
    check: severalQueries('on sm_100'),
    when: isB200,
    since: '2.14',
    before: '2.15',
  },
  { id: 'last-stride', check: unitLastStride() },
  { id: 'alignment', check: uncheckedAlignment, effect: 'unknown' },
  { id: 'mask-stride', check: maskLastStride() },
  // One such call ended in a misaligned address on an H100.
  { id: 'mask-columns', check: maskSpansKeys, effect: 'unknown' },
  ...gridRows({ since: '2.13' }),
  ...gridRows({ effect: 'unknown', before: '2.13' }),
];

const JAGGED: Row[] = [
  { id: 'ragged', check: features.noRagged, before: '2.7' },
  { id: 'head-dim', check: upTo128, since: '2.7', before: '2.8' },
  {
    id: 'head-dim',
    check: upTo128,
    when: ({ capability }) => capability !== 90,
    since: '2.8',
    before: '2.9',
  },
  { id: 'head-dim', check: upTo256, since: '2.8', before: '2.9' },
  { id: 'head-dim-multiple', check: shapes.headDimMultiple(() => 8), since: '2.7', before: '2.9' },
  {
    id: 'head-dim-multiple',
    check: shapes.headDimMultiple(() => 8),
    effect: 'fails',
    since: '2.11',
    before: '2.12',
  },
  { id: 'causal-corner', check: features.diagonalFrom('top-left') },
  { id: 'ragged-length', check: longQueries, since: '2.14' },
  { id: 'head-dim', check: upTo128, since: '2.14' },
  { id: 'head-dim-multiple', check: shapes.headDimMultiple(() => 8), since: '2.14' },
  { id: 'value-dim', check: shapes.oneHeadDim, since: '2.14' },
  { id: 'empty-sequence', check: shapes.noEmptySequence, since: '2.14' },
  { id: 'heads', check: torch.equalHeads, effect: 'fails', since: '2.11', before: '2.12' },
  { id: 'heads', check: torch.broadcastHeads, since: '2.14' },
  { id: 'heads', check: torch.equalHeads, inTraining: true, since: '2.14' },
];

export const CUDNN: Kernel = {
  id: 'cudnn',
  library: 'torch',
  name: 'PyTorch cuDNN',
  checked: torch.TORCH_CHECKED,
  rules: [
    ...torch.ANY_FUSED,
    ...torch.FIXED_MASK,
    ...foundIn(torch.CUDA_CHECKS, [
      { id: 'capability', check: shapes.capabilityFrom(80) },
      { id: 'capability', check: shapes.capabilityUpTo(90), before: '2.7' },
      { id: 'dtype', check: shapes.dtypeAmong(shapes.HALVES) },
      { id: 'ragged', check: features.noRagged, when: torch.isStrided },
      { id: 'deterministic', check: features.notDeterministic },
      { id: 'dropout', check: dropoutInSixteenths, since: '2.12' },
      ...all({ when: isDense }, DENSE),
    ]),
    ...foundIn(torch.JAGGED, all({ when: torch.isJagged }, JAGGED)),
  ],
};
