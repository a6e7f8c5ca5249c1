/** What was seen and compared, and what was not. */
import type { Call, Capture, Process, Site } from '../capture/capture';
import { counted, formatError } from '../model/format';
import { TENSOR_NAMES } from '../protocol/heatmap';
import type { CallSite, Coverage, SiteCoverage } from '../protocol/report';
import { gridOf } from './call-reader';
import { describeOrigin } from './causes/trail';
import { compiledCoverage, compiledNotes } from './compiled';
import { stoppedAt } from './ending';
import { firstNonfinite } from './fault';
import type { Judgement } from './findings';
import { slopeVerdicts } from './kernel/slopes';
import { poisoningOf } from './loss-scale';
import { callsBySite, nameOf, placeOf } from './places';
import type { Prediction } from './prediction';
import { describeRanks, ranksOf } from './ranks';
import { redirectionsIn } from './redirected';
import { comparesBiasGradient, isRepeatable } from './specimen';
import type { CallSurvey } from './survey';

export const UNREADABLE: Record<NonNullable<Site['unreadable']>, string> = {
  nested:
    'nested tensors are recorded only if q, k and v are all nested, ragged in their sequence, and have no mask',
  'tensor-type':
    'calls on tensor subclasses, under torch.func transforms or in other dtypes are not recorded',
  empty: 'calls on empty tensors are not recorded',
  scores: 'scores that are joined, sliced or mixed before the softmax are not followed',
  kernel: "the kernel's axes could not be found by experiment, which also needs a single process",
  unpaired: 'its einsum does not pair the weights with v',
  'gradient-edge': "an input's gradient could not be told from others', and was left out",
  arguments: 'calls with a paged cache, sinks or used lengths are not recorded',
};

export function listSites(capture: Capture): CallSite[] {
  return callsBySite(capture).map((calls, id) => {
    const { module = null, name, location, rank, watched } = capture.sites[id];
    const q = calls.at(0)?.tensors.q;
    const backend = calls.find((call) => call.backend)?.backend;
    return {
      site: id,
      ...placeOf(location),
      module,
      name,
      rank,
      count: calls.filter((call) => !call.isRepeat).length + (watched?.calls ?? 0),
      dtype: q?.dtype,
      shape: q?.shape,
      backend,
    };
  });
}

export function coverageOf(
  capture: Capture,
  surveys: CallSurvey[],
  judgement: Judgement,
  prediction: Prediction,
): Coverage {
  const { processes } = capture;
  const [ranks, redirected] = [ranksOf(capture), redirectionsIn(capture)];
  const isExplained = judgement.findings.length + judgement.ignored.length > 0;
  const elsewhere = isExplained ? undefined : describePoisoning(processes);
  const completed = Math.max(0, ...processes.map(({ steps }) => steps));
  const surveysBySite = capture.sites.map((): CallSurvey[] => []);
  for (const survey of surveys) surveysBySite[survey.call.site.id].push(survey);
  return {
    steps: capture.calls.reduce(
      (steps, { backward }) => Math.max(steps, (backward?.step ?? -1) + 1),
      completed,
    ),
    skippedSteps: Math.max(0, ...processes.map(({ skippedSteps }) => skippedSteps)),
    stoppedAt: stoppedAt(capture),
    ...(processes.some(({ isWatched }) => isWatched) && { watched: true }),
    ...(ranks.length > 0 && { ranks }),
    ...(redirected.length > 0 && { redirected }),
    compiled: compiledCoverage(capture),
    sites: callsBySite(capture).map((calls, id) => {
      const covered = siteCoverage(capture.sites[id], calls, surveysBySite[id]);
      const [predictedFor, unpredicted] = [prediction.backends.get(id), prediction.gaps.get(id)];
      if (unpredicted) covered.skipped.push(unpredicted);
      return { ...covered, ...(predictedFor && { predictedFor }) };
    }),
    ...(prediction.gaps.size > 0 && { predictionIncomplete: true }),
    nonfiniteElsewhere: elsewhere !== undefined,
    notes: [...notesOn(capture, judgement, elsewhere), ...prediction.notes],
  };
}

function siteCoverage(site: Site, calls: Call[], surveys: CallSurvey[]): SiteCoverage {
  const compared = surveys.filter((survey) => survey.compared !== 'nothing');
  const bySlopes = surveys.filter(
    (survey) =>
      survey.compared !== 'gradients' &&
      slopeVerdicts(survey.call).right.length ===
        Object.keys(survey.call.slopes ?? { none: 0 }).length,
  );
  const departed = surveys.find(({ departure }) => departure)?.call;
  const sum = (of: (survey: CallSurvey) => number): number =>
    compared.reduce((total, survey) => total + of(survey), 0);
  const headsCompared = sum((survey) => survey.headsCompared);
  const heads = sum(({ call }) => gridOf(call).all().length);
  const unsettled = sum((survey) => survey.unsettled);
  const hasGradients =
    compared.some((survey) => survey.compared === 'gradients') || bySlopes.length > 0;
  const differentiated = calls.filter((call) => call.backward);
  const reasons: [boolean, string][] = [
    [Boolean(site.unreadable), UNREADABLE[site.unreadable ?? 'empty']],
    [
      departed !== undefined,
      `it is not the plain attention that the replay computes${departed?.written?.alteredBy ? `, because of ${departed.written.alteredBy}` : ''}`,
    ],
    [
      bySlopes.length > 0,
      'its gradients were compared only with finite differences of its own forward pass',
    ],
    [
      bySlopes.length === 0 &&
        surveys.some(({ call, keepMaskDiffers }) => keepMaskDiffers ?? !isRepeatable(call)),
      "dropout's keep-mask could not be recovered, which rules out comparing the output and all gradients; NaN, Inf and scores are still checked, and dropout 0 allows the rest",
    ],
    [
      compared.some(({ call }) => call.stored.dbias && !comparesBiasGradient(call)),
      "the bias's gradient was not compared, being too large or the same for every key",
    ],
    [
      differentiated.some(
        ({ written, tensors }) => written?.detachedAt && !tensors.dq && !tensors.dk,
      ),
      'its weights are detached, so q and k get no gradient from it',
    ],
    [calls.length > 0 && differentiated.length === 0, 'no backward pass reached it'],
    [
      differentiated.length > 0 && differentiated.every(firstNonfinite),
      'it had no finite gradients to compare',
    ],
    [
      calls.some((call) => call.overBudget && !call.hasCut),
      "some calls' tensors did not fit the capture's budget; try a smaller batch, or a larger budget",
    ],
    [
      calls.some((call) => call.cut && call.stored.q),
      'a call that was too large to keep was cut to its worst sample and head',
    ],
    [
      headsCompared < heads,
      `${headsCompared} of ${counted(heads, 'head')} fitted the time budget, the riskiest first`,
    ],
    [
      unsettled > 0,
      `${counted(unsettled, 'head')} differed from the float32 replay but could not be settled in float64`,
    ],
  ];
  const errors = [
    ...compared.map(({ largestError }) => largestError),
    ...bySlopes.flatMap(({ call }) => Object.values(call.slopes ?? {}).map(({ error }) => error)),
  ];
  return {
    site: site.id,
    compared: hasGradients ? 'gradients' : (compared.at(0)?.compared ?? 'nothing'),
    callsCompared: new Set([...compared, ...bySlopes]).size,
    headsCompared,
    ...(errors.length > 0 && { largestError: errors.reduce((a, b) => Math.max(a, b)) }),
    skipped: reasons.filter(([applies]) => applies).map(([, reason]) => reason),
  };
}

/** Gradients that went bad without passing through attention. */
function describePoisoning(processes: Process[]): string | undefined {
  const poisoned = processes
    .flatMap((process) => ({ rank: process.rank, origin: poisoningOf(process) }))
    .flatMap(({ rank, origin }) => (origin ? [{ rank, origin }] : []))
    .sort((a, b) => a.origin.step - b.origin.step);
  const first = poisoned.at(0);
  const spoiled = processes.find((process) => process.spoiled)?.spoiled;
  if (!first && spoiled) {
    return `${spoiled.parameter ? `The weight ${spoiled.parameter}` : 'A weight'} holds NaN or Inf at the end of the run, though no attention call was seen with any. check traces gradients outside attention.`;
  }
  if (!first) {
    const step = processes.find(({ receivedAt }) => receivedAt !== undefined)?.receivedAt;
    return step === undefined
      ? undefined
      : `Gradients outside attention are not finite at step ${step}, and no rank here shows why.`;
  }
  const { step } = first.origin;
  const ranks = poisoned.flatMap(({ rank, origin }) => (origin.step === step ? (rank ?? []) : []));
  const where = ranks.length > 0 ? `, beginning on ${describeRanks(ranks)}` : '';
  return `Gradients outside attention are not finite at step ${step}${where}. ${describeOrigin(first.origin)}`;
}

function notesOn(
  capture: Capture,
  { ignored, excused }: Judgement,
  poisoning: string | undefined,
): string[] {
  const { processes } = capture;
  const notes = ignored.map(
    ({ code, line }) => `A ${code} finding on line ${line} is silenced by a comment.`,
  );
  notes.push(...compiledNotes(capture));
  if (capture.calls.length > 0 && processes.some(({ isWatched }) => isWatched)) {
    notes.push(
      'In every step, these sites were watched for NaN, Inf and growing scores. Gradients were compared in the first steps, and after scores had doubled.',
    );
  }
  if (processes.some(({ isRetraced }) => isRetraced))
    notes.push("To find the line, the failing step's model was run once more, traced.");
  const caught = processes.find(
    (process) => process.backwardException && !process.exception,
  )?.backwardException;
  if (caught) notes.push(`A backward pass raised ${caught.type}, which the script caught.`);
  if (poisoning) notes.push(poisoning);
  for (const { call, role, step, replay } of excused.slice(0, 1)) {
    notes.push(
      `${nameOf(call.site)}: ${TENSOR_NAMES[role]} is off by ${formatError(replay?.error ?? NaN)} at step ${step}, which the rounding of its scores can explain.`,
    );
  }
  return notes;
}
