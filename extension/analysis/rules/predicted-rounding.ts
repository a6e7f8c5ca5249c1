/** Warnings about what a backend that did not run would do. */
import { firstOverflowingScore } from '../../../kernels/backend-replay';
import type { Dtype } from '../../../kernels/backends';
import { BACKEND_NAMES } from '../../model/backend-choice';
import { formatError, formatNumber } from '../../model/format';
import { spacingAt } from '../../model/precision';
import type { Figure, FindingCode } from '../../protocol/report';
import { TENSOR_NAMES } from '../../text/names';
import { dtypeOf } from '../read/head-group';
import { type ModelledFailure, ROUNDINGS_TRIED, weightsOverflowAt } from '../replay/backend-trial';
import { relativeError } from '../replay/compare';
import type { PredictedFailure } from '../replay/prediction';
import type { Detection, Rule } from './rule';
import {
  AVOID_FINITE_FILL,
  CHECK_MASK,
  SHRINK_SCORES,
  USE_MATH_BACKEND,
  WIDEN_DTYPE,
} from './shared/advice';
import { comesFromMask } from './shared/logsumexp';
import { figure } from './shared/wording';

export const predictedRounding: Rule = ({ predictions }) =>
  predictions.flatMap((failure) => {
    const worst = failure.nonfinite ?? failure.wrong;
    return worst ? describe(failure, worst) : [];
  });

function describe(failure: PredictedFailure, worst: ModelledFailure): Detection {
  const { backend, gpu, wrong, nonfinite } = failure;
  const { call, sample, head, replay } = worst.fault;
  const { code, mechanism, fix } = causeOf(worst);
  const from = ({ step }: ModelledFailure): string =>
    call.process.steps > 1 ? ` from about step ${step}` : '';
  const outcome = nonfinite ? `goes NaN${from(nonfinite)}` : `gives wrong gradients${from(worst)}`;
  const before =
    wrong && nonfinite && wrong.step < nonfinite.step
      ? `, and its gradients are wrong${from(wrong)}`
      : '';
  const growth = code === 'logit-range' && !nonfinite ? describeGrowth(failure, worst) : '';
  const figures = [wrong, nonfinite].flatMap((each) => (each ? figuresOf(each) : []));
  const claim = `${gpu ? `on ${gpu.name} ` : ''}${BACKEND_NAMES[backend]} ${outcome}`;
  return {
    code,
    severity: 'warning',
    title: claim,
    message: `predicted, not run: ${claim}${before}. ${mechanism}${growth}`,
    fix,
    figures: [...new Map(figures.map((each) => [each.label, each])).values()],
    spot: { sample, head, row: replay?.peak.row ?? 0, tensor: 'q' },
    // Of several layers, one that goes NaN is shown.
    at: { site: call.site, call, step: worst.step, time: Number(!nonfinite) },
    predicted: { backend, gpu: gpu?.name },
  };
}

/** How far a run that is only wrong still has to go. */
function describeGrowth(
  { backend, peak }: PredictedFailure,
  { largestScore }: ModelledFailure,
): string {
  const limit = firstOverflowingScore(backend, dtypeOf(peak) as Dtype, peak.scale);
  const largest = peak.scores?.largest ?? 0;
  const growth =
    largest > 2 * largestScore
      ? ` They grow to ${formatNumber(largest)} by step ${peak.step}.`
      : '';
  return (
    growth +
    (limit && limit > largest ? ` It goes NaN from scores of about ${formatNumber(limit)}.` : '')
  );
}

function causeOf({ fault, largestScore }: ModelledFailure): {
  code: FindingCode;
  mechanism: string;
  fix: string;
} {
  const { call, kind, replay } = fault;
  const { masked = false, score = 0, row = 0 } = replay?.peak ?? {};
  if (masked) {
    return {
      code: 'masked-row',
      mechanism: `The mask hides every key from query ${row} with the finite value ${formatNumber(score)}, and backward cannot rebuild that row's weights from the saved logsumexp.`,
      fix: AVOID_FINITE_FILL,
    };
  }
  if (kind === 'produced' && !weightsOverflowAt(score, call)) {
    return {
      code: 'half-overflow',
      mechanism: "It rounds the scores' gradient and its results to float16, which ends at 65504.",
      fix: WIDEN_DTYPE,
    };
  }
  const fix = comesFromMask(fault) ? CHECK_MASK : SHRINK_SCORES;
  const spacing = formatNumber(spacingAt(largestScore, 'float32'), 3);
  return {
    code: 'logit-range',
    mechanism: `Scores reach ${formatNumber(largestScore)} there, where float32 steps by ${spacing}, so backward cannot rebuild the softmax from the saved logsumexp.`,
    fix: fix === CHECK_MASK ? fix : `${fix} ${USE_MATH_BACKEND}`,
  };
}

function figuresOf({ fault, step, largestScore, roundingsFailed }: ModelledFailure): Figure[] {
  const { call, kind, role, replay } = fault;
  const basis = call.stored.out ? 'measured' : 'replayed';
  const figures = [figure(`largest score at step ${step}`, largestScore, basis)];
  if (roundingsFailed) {
    figures.push(
      figure(
        `of ${ROUNDINGS_TRIED} roundings of the riskiest rows give NaN or Inf`,
        roundingsFailed,
        'predicted',
      ),
    );
  }
  if (kind === 'inaccurate' && replay) {
    const plain = formatError(relativeError(replay.plainDistance ?? 0, replay.size));
    figures.push(
      figure(
        `relative error of ${TENSOR_NAMES[role]} at step ${step}, against ${plain} for a plain softmax`,
        replay.error,
        'predicted',
      ),
    );
  }
  return figures;
}
