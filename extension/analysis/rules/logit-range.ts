import type { Call } from '../../capture/capture';
import { formatNumber } from '../../model/format';
import { PRECISION, scoreDtype, spacingAt } from '../../model/precision';
import type { Edit } from '../../protocol/edits';
import { TENSOR_NAMES } from '../../text/names';
import { dtypeOf } from '../read/head-group';
import { type Fault, isOneHotNoise } from '../replay/fault';
import { expLimit, findOutOfRange, type OutOfRange } from '../replay/out-of-range';
import { headOf, modelError, proofOf } from '../replay/proofs';
import type { Account, Case, Cause, Claim, Subject } from './cause';
import { editAt } from './edits';
import { logsumexpExplains, peakScore } from './logsumexp';
import { caseFigures, faultFigures, figure, symptom } from './wording';

export const SHRINK_SCORES =
  'Keep scores small: normalise the input of attention (norm_first=True in a Transformer layer, and standardised data) or q and k themselves, and lower the learning rate if they grow in training.';

export const USE_MATH_BACKEND =
  'As a stopgap, sdpa_kernel(SDPBackend.MATH) keeps the softmax and has nothing to rebuild.';

export const CHECK_MASK =
  'An additive mask hides a key with a large negative value: check its sign and size, or pass a boolean mask.';

function overflows(fault: Fault): boolean {
  // Kernels may multiply q by k before they scale.
  const unscaled = peakScore(fault) / Math.min(1, Math.abs(fault.call.scale));
  return fault.kind === 'produced' && unscaled > PRECISION[scoreDtype(dtypeOf(fault.call))].largest;
}

const SUBTRACT_MAXIMUM = "Use softmax, or subtract each row's own maximum before exp.";

function softmaxInstead({ written, site }: Call): Edit | undefined {
  return written?.over === 'keys' ? editAt(site.location, { kind: 'use-softmax' }) : undefined;
}

export function comesFromMask(fault: Fault): boolean {
  return (fault.replay?.peak.largestBias ?? 0) > peakScore(fault) / 2;
}

function leavesExp({ kind, replay }: Fault): boolean {
  return kind === 'produced' && (replay?.outOfRange?.stage.startsWith('exp') ?? false);
}

function describeExp({ stage, value, dtype, row }: OutOfRange, { written }: Call): string {
  const limit = formatNumber(expLimit(dtype), 3);
  if (stage === 'exp-overflow')
    return `Scores reach ${formatNumber(value, 3)}, and exp overflows ${dtype} at ${limit} unless the row's maximum is subtracted first.`;
  const shifted = written?.shift ? ", after the whole tensor's maximum is subtracted," : '';
  return `The largest score of query ${row}${shifted} is ${formatNumber(value, 3)}, so all its exponentials underflow ${dtype}.`;
}

/** An epsilon under the sum, or a sum that alone overflows, turns the NaN into zeros. */
export function lostInExp({ call, check: { deviation }, source }: Subject): Claim | undefined {
  const { written } = call;
  if (!written?.isBare || written.alteredBy || deviation?.role !== 'out') return undefined;
  const found = headOf(deviation, source);
  const head = found?.head;
  const row = found?.rows.indexOf(deviation.row) ?? 0;
  const outOfRange = head && findOutOfRange(head, written, [row], call.scores?.largest);
  if (!head || !outOfRange?.stage.startsWith('exp')) return undefined;
  return {
    code: 'logit-range',
    severity: 'error',
    title: 'exp leaves its range',
    message: `the output is wrong, with no NaN to show for it. ${describeExp({ ...outOfRange, row: deviation.row }, call)}`,
    fix: SUBTRACT_MAXIMUM,
    edit: softmaxInstead(call),
    spot: { sample: deviation.sample, head: deviation.head, row: deviation.row, tensor: 'out' },
    figures: faultFigures(deviation),
    prove: () => proofOf("the row's maximum subtracted", deviation, modelError('math', call, head)),
  };
}

function oneHotAccount(of: Case): Account {
  const { call, role, step, replay } = of.worst;
  const { distance = NaN, size = NaN, jointError = NaN } = replay ?? {};
  const [name, largest] = [TENSOR_NAMES[role], peakScore(of.worst)];
  return {
    title: `${symptom(of)}: scores reach ${formatNumber(largest)}`,
    message:
      `${symptom(of)}, although the inputs are finite. Scores reach ${formatNumber(largest)}, so rows of the softmax are one-hot, and their terms of ${name} should cancel. ` +
      `This backward pass leaves their rounding, which a plain softmax does not: in the worst head, the true ${name} has a norm of ${formatNumber(size)}, and its error one of ${formatNumber(distance)}.`,
    fix: `${SHRINK_SCORES}${call.kind === 'sdpa' ? ` ${USE_MATH_BACKEND}` : ''}`,
    figures: [
      figure(`largest score at step ${call.step}`, call.scores?.largest ?? NaN, 'measured'),
      figure(
        `relative error of the head's gradients together at step ${step}`,
        jointError,
        'replayed',
      ),
      ...caseFigures(of),
    ],
  };
}

export const logitRange: Cause = {
  code: 'logit-range',

  explains: (fault) =>
    leavesExp(fault) ||
    (!fault.replay?.peak.masked &&
      (overflows(fault) || isOneHotNoise(fault) || logsumexpExplains(fault))),

  investigate({ worst }, source) {
    const head = headOf(worst, source)?.head;
    if (!head || (!leavesExp(worst) && worst.call.kind !== 'sdpa')) return {};
    const change = leavesExp(worst) ? "the row's maximum subtracted" : 'the math backend';
    const proof = proofOf(change, worst, modelError('math', worst.call, head));
    if (!proof || leavesExp(worst)) return { proof };
    const cure = comesFromMask(worst) ? CHECK_MASK : SHRINK_SCORES;
    return {
      proof,
      fix: `${USE_MATH_BACKEND} The lasting cure lies before the call, and was not replayed. ${cure}`,
    };
  },

  account(of) {
    const { first, worst } = of;
    const outOfRange = worst.replay?.outOfRange;
    if (outOfRange && leavesExp(worst)) {
      return {
        title: `${symptom(of)}: exp ${outOfRange.stage === 'exp-overflow' ? 'overflows' : 'underflows'}`,
        message: `${symptom(of)}, although the inputs are finite. ${describeExp(outOfRange, worst.call)}`,
        fix: SUBTRACT_MAXIMUM,
        edit: softmaxInstead(worst.call),
        figures: [
          figure(`largest exponent in query ${outOfRange.row}`, outOfRange.value, 'replayed'),
          ...caseFigures(of),
        ],
      };
    }
    if (isOneHotNoise(worst)) return oneHotAccount(of);
    const dtype = scoreDtype(dtypeOf(worst.call));
    const largest = Math.max(peakScore(worst), worst.call.scores?.largest ?? 0);
    const spacing = spacingAt(largest, dtype);
    const mechanism = overflows(worst)
      ? `and overflow ${dtype}`
      : `where ${dtype} steps by ${formatNumber(spacing, 3)}, so backward cannot rebuild the softmax`;
    const bias = worst.replay?.peak.largestBias ?? 0;
    const isFromMask = comesFromMask(worst);
    const source = isFromMask ? `The mask adds ${formatNumber(bias)} to some scores. ` : '';
    const remedy = isFromMask ? CHECK_MASK : SHRINK_SCORES;
    return {
      title: `${symptom(of)}: scores reach ${formatNumber(largest)}`,
      message: `${symptom(of)}, although the inputs are finite. ${source}Scores reach ${formatNumber(largest)}, ${mechanism}.`,
      fix:
        overflows(worst) || isFromMask
          ? remedy
          : `${remedy}${worst.call.kind === 'sdpa' ? ` ${USE_MATH_BACKEND}` : ''}`,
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
