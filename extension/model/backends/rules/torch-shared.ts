/** What scaled_dot_product_attention asks of every backend, and of every fused one. */
import { counted } from '../../format';
import * as features from '../checks/features';
import * as shapes from '../checks/shapes';
import type { Checked } from '../releases';
import { type Check, foundIn } from '../rule';
import { isDense, isRagged, type Subject } from '../subject';

export const TORCH_CHECKED: Checked[] = [['2.5.0', '2.16.0']];

const FOLDER = 'aten/src/ATen/native/transformers';
export const ENTRY = `${FOLDER}/attention.cpp`;
const SHARED_CHECKS = `${FOLDER}/sdp_utils_cpp.h`;
export const CUDA_CHECKS = `${FOLDER}/cuda/sdp_utils.cpp`;
export const JAGGED = 'torch/nested/_internal/sdpa.py';

export const isJagged = ({ call }: Subject): boolean => call.ragged?.layout === 'jagged';
export const isStrided = ({ call }: Subject): boolean => call.ragged?.layout === 'strided';

/** Such a call is made with causal_lower_right, which has its own way to the kernels. */
export const isLowerRight = ({ corner }: Subject): boolean => corner === 'bottom-right';

export const hasOneKeyHead = ({ k, v }: Subject): boolean => k.heads === 1 && v.heads === 1;
const isGrouped = (subject: Subject): boolean =>
  subject.call.grouped === true && shapes.hasGroups(subject);

export const equalHeads = shapes.headsMatch();
export const groupedHeads = shapes.headsMatch(isGrouped);
export const groupedOrSingleHeads = shapes.headsMatch(
  (subject) => isGrouped(subject) || hasOneKeyHead(subject),
);
export const broadcastHeads = shapes.headsMatch(({ q, k, v }) =>
  shapes.broadcast([q.heads, k.heads, v.heads]),
);

/** A call that breaks one of these raises, whichever backend was picked. */
export const ANY_BACKEND = foundIn(ENTRY, [
  { id: 'one-dtype', check: shapes.oneDtype },
  { id: 'key-dim', check: shapes.keysMatchQueries },
  {
    id: 'mask-dtype',
    check: features.maskDtypeAmong(({ q }) => ['bool', 'float32', q.dtype]),
  },
  { id: 'mask-broadcast', check: shapes.maskBroadcasts },
  { id: 'ragged-mask', check: features.noMask, when: isRagged },
  { id: 'mask-with-causal', check: features.noMaskWithCausal, when: isLowerRight },
  { id: 'mask-with-causal', check: features.noMaskWithCausal, since: '2.14' },
  { id: 'cu-seqlens', check: features.noCuSeqlens },
  { id: 'window', check: features.onlyAsMask('window') },
  { id: 'alibi', check: features.onlyAsMask('alibiSlopes') },
  { id: 'soft-cap', check: features.noSoftCap },
]);

export const ANY_FUSED = [
  ...ANY_BACKEND,
  ...foundIn(SHARED_CHECKS, [
    { id: 'rank', check: shapes.rankAmong([4]), before: '2.14' },
    { id: 'rank', check: shapes.rankAmong([3, 4]), since: '2.14' },
    { id: 'empty-sequence', check: shapes.noEmptySequence, when: isDense },
    { id: 'value-count', check: shapes.valuesMatchKeys, effect: 'unknown' },
  ]),
];

/** For flash and efficient, which take nested tensors. */
export const NESTED = foundIn(SHARED_CHECKS, [
  { id: 'empty-sequence', check: shapes.noEmptySequence, when: isRagged },
  { id: 'heads', check: broadcastHeads, when: isRagged },
  { id: 'heads', check: equalHeads, when: isRagged, inTraining: true },
  { id: 'heads', check: equalHeads, when: isRagged, effect: 'unknown' },
]);

const maskOfRank =
  (isOdd: (rank: number) => boolean, consequence: string): Check =>
  ({ mask, q }) =>
    mask &&
    // With three axes to q, the mask is given four on the way in.
    q.shape.length === 4 &&
    isOdd(mask.shape.length) && {
      reason: `the mask has ${counted(mask.shape.length, 'dimension')}, ${consequence}`,
      change: 'Give the mask four, with unsqueeze(0) or expand().',
      edit: { kind: 'expand-mask' },
    };

/** For CPU flash and cuDNN. */
export const FIXED_MASK = foundIn(SHARED_CHECKS, [
  { id: 'learned-mask', check: features.noLearnedMask },
  { id: 'mask-rank', check: maskOfRank((rank) => rank === 3, 'not 2 or 4') },
  {
    id: 'mask-vector',
    check: maskOfRank((rank) => rank < 2, 'so checking it raises an IndexError'),
    effect: 'fails',
  },
]);
