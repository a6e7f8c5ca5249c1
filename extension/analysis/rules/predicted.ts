/** Warnings about what a backend that did not run would do. */
import { firstOverflowingScore } from '../../../kernels/backend-replay';
import type { Dtype } from '../../../kernels/backends';
import type { SourceLine } from '../../capture/schema';
import { pageOf } from '../../model/finding-codes';
import { BACKEND_NAMES } from '../../model/backend-choice';
import { formatError, formatNumber } from '../../model/format';
import { inScript } from '../../model/heads';
import { spacingAt } from '../../model/precision';
import type { Figure, Finding, FindingCode } from '../../protocol/report';
import { TENSOR_NAMES } from '../../text/names';
import { dtypeOf } from '../read/head-group';
import { nameOf, placeOf } from '../read/places';
import { type ModelledFailure, ROUNDINGS_TRIED, weightsOverflowAt } from '../replay/backend-trial';
import { relativeError } from '../replay/compare';
import type { PredictedFailure } from '../replay/prediction';
import { WIDEN_DTYPE } from './half-overflow';
import { CHECK_MASK, comesFromMask, SHRINK_SCORES, USE_MATH_BACKEND } from './logit-range';
import { AVOID_FINITE_FILL } from './masked-row';
import { figure } from './wording';

/** One per cause and line, for the site that fails worst and first. */
export function predictedFindings(
  failures: PredictedFailure[],
): { finding: Finding; location: SourceLine | undefined }[] {
  const byLine = new Map<string, { finding: Finding; location: SourceLine | undefined }>();
  const ranked = failures
    .flatMap((failure) => {
      const worst = failure.nonfinite ?? failure.wrong;
      return worst ? [{ failure, worst }] : [];
    })
    .sort(
      (a, b) =>
        Number(!a.failure.nonfinite) - Number(!b.failure.nonfinite) || a.worst.step - b.worst.step,
    );
  for (const { failure, worst } of ranked) {
    const finding = toFinding(failure, worst);
    const key = JSON.stringify([finding.code, finding.file, finding.line]);
    const { site } = worst.fault.call;
    const earlier = byLine.get(key)?.finding.evidence;
    if (earlier) earlier.alsoIn = [...(earlier.alsoIn ?? []), nameOf(site)];
    else byLine.set(key, { finding, location: site.location });
  }
  return [...byLine.values()];
}

function toFinding(failure: PredictedFailure, worst: ModelledFailure): Finding {
  const { backend, gpu, wrong, nonfinite } = failure;
  const { call, replay } = worst.fault;
  const { sample, head } = inScript(worst.fault, call.cut);
  const { code, mechanism, fix } = causeOf(worst);
  const from = ({ step }: ModelledFailure): string =>
    call.process.steps > 1 ? ` from about step ${step}` : '';
  const outcome = nonfinite ? `goes NaN${from(nonfinite)}` : `gives wrong gradients${from(worst)}`;
  const before =
    wrong && nonfinite && wrong.step < nonfinite.step
      ? `, and its gradients are wrong${from(wrong)}`
      : '';
  const outlook = code === 'logit-range' && !nonfinite ? outlookOf(failure, worst) : '';
  const figures = [wrong, nonfinite].flatMap((each) => (each ? figuresOf(each) : []));
  const claim = `${gpu ? `on ${gpu.name} ` : ''}${BACKEND_NAMES[backend]} ${outcome}`;
  return {
    code,
    severity: 'warning',
    ...placeOf(call.site.location),
    title: `${code} predicted in ${nameOf(call.site)}: ${claim}`,
    message: `${nameOf(call.site)}: predicted, not run: ${claim}${before}. ${mechanism}${outlook}`,
    evidence: {
      call: call.id,
      step: worst.step,
      module: call.site.module ?? null,
      sample,
      head,
      row: replay?.peak.row ?? 0,
      tensor: 'q',
      figures: [...new Map(figures.map((each) => [each.label, each])).values()],
    },
    related: [],
    fix: { summary: fix, verified: false },
    docs: pageOf(code),
    predicted: { backend, gpu: gpu?.name },
  };
}

/** How far a run that is only wrong still has to go. */
function outlookOf({ backend, peak }: PredictedFailure, { largestScore }: ModelledFailure): string {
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
