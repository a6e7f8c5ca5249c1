import { formatNumber } from '../../../model/format';
import { PRECISION, scoreDtype, spacingAt } from '../../../model/precision';
import { TENSOR_NAMES } from '../../../text/names';
import { dtypeOf } from '../../read/head-group';
import { type Fault, type FaultGroup, isOneHotNoise } from '../../replay/fault';
import { headOf, modelError, proofOf } from '../../replay/proofs';
import { type Detection, forEachFault } from '../rule';
import { CHECK_MASK, SHRINK_SCORES, USE_MATH_BACKEND } from '../shared/advice';
import { comesFromMask, logsumexpExplains, peakScore } from '../shared/logsumexp';
import { figure, groupFigures, symptom } from '../shared/wording';
import { describeExp, softmaxInstead, SUBTRACT_MAXIMUM } from './exp';

function overflows(fault: Fault): boolean {
  // Kernels may multiply q by k before they scale.
  const unscaled = peakScore(fault) / Math.min(1, Math.abs(fault.call.scale));
  return fault.kind === 'produced' && unscaled > PRECISION[scoreDtype(dtypeOf(fault.call))].largest;
}

function leavesExp({ kind, replay }: Fault): boolean {
  return kind === 'produced' && (replay?.outOfRange?.stage.startsWith('exp') ?? false);
}

function oneHotAccount(of: FaultGroup): Omit<Detection, 'code' | 'severity'> {
  const { call, role, step, replay } = of.worst;
  const { distance = NaN, size = NaN, jointError = NaN } = replay ?? {};
  const [name, largest] = [TENSOR_NAMES[role], peakScore(of.worst)];
  return {
    title: `${symptom(of)}: scores reach ${formatNumber(largest)}`,
    message:
      `${symptom(of)}, although the inputs are finite. Scores reach ${formatNumber(largest)}, so rows of the softmax are one-hot, and their terms of ${name} should cancel. ` +
      `This backward pass leaves their rounding, which a plain softmax does not: in the worst head, the true ${name} has a norm of ${formatNumber(size)}, and its error one of ${formatNumber(distance)}.`,
    fix: `${SHRINK_SCORES}${call.traits.usesSdpaBackends ? ` ${USE_MATH_BACKEND}` : ''}`,
    figures: [
      figure(`largest score at step ${call.step}`, call.scores?.largest ?? NaN, 'measured'),
      figure(
        `relative error of the head's gradients together at step ${step}`,
        jointError,
        'replayed',
      ),
      ...groupFigures(of),
    ],
  };
}

export const logitRange = forEachFault(
  (fault) =>
    leavesExp(fault) ||
    (!fault.replay?.peak.masked &&
      (overflows(fault) || isOneHotNoise(fault) || logsumexpExplains(fault))),
  (of) => ({ ...describe(of), code: 'logit-range', refine: () => tryMathBackend(of) }),
);

function tryMathBackend({ worst, capture: { source } }: FaultGroup): Partial<Detection> {
  const head = headOf(worst, source)?.head;
  if (!head || (!leavesExp(worst) && !worst.call.traits.usesSdpaBackends)) return {};
  const change = leavesExp(worst) ? "the row's maximum subtracted" : 'the math backend';
  const proof = proofOf(change, worst, modelError('math', worst.call, head));
  if (!proof || leavesExp(worst)) return { prove: () => proof };
  const cure = comesFromMask(worst) ? CHECK_MASK : SHRINK_SCORES;
  return {
    prove: () => proof,
    fix: `${USE_MATH_BACKEND} The lasting cure lies before the call, and was not replayed. ${cure}`,
  };
}

function describe(of: FaultGroup): Omit<Detection, 'code' | 'severity'> {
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
        ...groupFigures(of),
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
        : `${remedy}${worst.call.traits.usesSdpaBackends ? ` ${USE_MATH_BACKEND}` : ''}`,
    figures: [
      ...[...new Set([first, worst])].map(({ call }) =>
        figure(`largest score at step ${call.step}`, call.scores?.largest ?? NaN, 'measured'),
      ),
      figure(`gap between ${dtype} values there`, spacing, 'derived'),
      ...groupFigures(of),
    ],
  };
}
