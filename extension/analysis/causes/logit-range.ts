import { formatNumber } from '../../model/format';
import { PRECISION, scoreDtype, spacingAt } from '../../model/precision';
import type { Fault } from '../fault';
import { dtypeOf } from '../specimen';
import type { Cause } from './cause';
import { logsumexpExplains, peakScore } from './logsumexp';
import { caseFigures, figure, symptom } from './wording';

export const SHRINK_SCORES =
  'Keep scores small: normalise the input of attention (norm_first=True in a Transformer layer, and standardised data) or q and k themselves, and lower the learning rate if they grow in training.';

export const STOPGAP =
  'As a stopgap, sdpa_kernel(SDPBackend.MATH) keeps the softmax and has nothing to rebuild.';

export const CHECK_MASK =
  'An additive mask hides a key with a large negative value: check its sign and size, or pass a boolean mask.';

function overflows(fault: Fault): boolean {
  // Kernels may multiply q by k before they scale.
  const unscaled = peakScore(fault) / Math.min(1, Math.abs(fault.call.scale));
  return fault.kind === 'produced' && unscaled > PRECISION[scoreDtype(dtypeOf(fault.call))].largest;
}

export const logitRange: Cause = {
  code: 'logit-range',

  explains: (fault) => !fault.replay?.peak.masked && (overflows(fault) || logsumexpExplains(fault)),

  account(of) {
    const { first, worst } = of;
    const dtype = scoreDtype(dtypeOf(worst.call));
    const largest = Math.max(peakScore(worst), worst.call.scores?.largest ?? 0);
    const spacing = spacingAt(largest, dtype);
    const mechanism = overflows(worst)
      ? `and overflow ${dtype}`
      : `where ${dtype} steps by ${formatNumber(spacing, 3)}, so backward cannot rebuild the softmax`;
    const bias = worst.replay?.peak.largestBias ?? 0;
    const isFromMask = bias > peakScore(worst) / 2;
    const source = isFromMask ? `The mask adds ${formatNumber(bias)} to some scores. ` : '';
    const remedy = isFromMask ? CHECK_MASK : SHRINK_SCORES;
    return {
      title: `${symptom(of)}: scores reach ${formatNumber(largest)}`,
      message: `${symptom(of)}, although the inputs are finite. ${source}Scores reach ${formatNumber(largest)}, ${mechanism}.`,
      fix: overflows(worst) || isFromMask ? remedy : `${remedy} ${STOPGAP}`,
      figures: [
        ...[...new Set([first, worst])].map(({ call }) =>
          figure(`largest score at step ${call.step}`, call.scores?.largest ?? NaN, 'measured'),
        ),
        figure(`gap between ${dtype} values there`, spacing, 'derived'),
        ...caseFigures(of),
      ],
    };
  },
};
