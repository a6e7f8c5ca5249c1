/** What was seen and compared, and what was not. */
import type { Call, Capture, Process, Site } from '../../capture/capture';
import { counted } from '../../model/format';
import { groupBy } from '../../model/group-by';
import { HeadGrid } from '../../model/heads';
import type { CallSite, Coverage, SiteCoverage } from '../../protocol/report';
import { NO_BACKWARD } from '../../text/shares';
import { gridOf } from '../read/call-reader';
import { finiteDifferenceVerdicts } from '../read/finite-differences';
import { comparesBiasGradient, isRepeatable } from '../read/head-group';
import { callsBySite, placeOf } from '../read/places';
import type { CallCheck } from '../replay/check-calls';
import { firstNonfinite } from '../replay/fault';
import { ranksOf, unrecordedRanksOf } from '../replay/ranks';
import type { Assessment } from './assess';
import { compiledCoverage } from './compiled';
import { stoppedAt } from './ending';
import { experimentNotes, experimentCoverage } from './experiment-coverage';
import { layerKinds } from './layers';
import { featuresTurnedOff } from './missing-names';
import { redirectionsIn } from './redirected';
import { notesOn } from './run-notes';
import { shapeCoverage } from './shapes';
import { whyUnread } from './unreadable';

export function listSites(capture: Capture): CallSite[] {
  return callsBySite(capture).map((calls, id) => {
    const { module = null, name, location, rank, test, watched } = capture.sites[id];
    const q = calls.at(0)?.tensors.q;
    const backend = calls.find((call) => call.backend)?.backend;
    return {
      site: id,
      ...placeOf(location),
      module,
      name,
      rank,
      test,
      count: calls.filter((call) => !call.isRepeat && !call.isRerun).length + (watched?.calls ?? 0),
      dtype: q?.dtype,
      shape: q?.shape,
      backend,
    };
  });
}

export function coverageOf({
  capture,
  calls: inspected,
  checks,
  judgement,
  prediction,
  notes,
  replayedFile,
}: Assessment): Coverage {
  const { processes } = capture;
  const [ranks, redirected] = [ranksOf(capture), redirectionsIn(capture)];
  const unrecordedRanks = unrecordedRanksOf(capture);
  const turnedOff = featuresTurnedOff(capture);
  const checksBySite = groupBy(checks, ({ call }) => call.site.id);
  const tests = new Set(capture.sites.flatMap(({ test }) => test ?? [])).size;
  const begun = new Map(
    processes.map((each) => [each, each.steps + Number(each.stoppedFor === 'nonfinite')]),
  );
  for (const { process, backward } of capture.calls)
    if (backward) begun.set(process, Math.max(begun.get(process) ?? 0, backward.step + 1));
  // Ranks take the same steps, and tests each take their own.
  const total = (countOf: (process: Process) => number): number =>
    [...groupBy(processes, ({ test }) => test).values()]
      .map((ranks) => Math.max(...ranks.map(countOf)))
      .reduce((sum, count) => sum + count, 0);
  return {
    steps: total((process) => begun.get(process) ?? 0),
    skippedSteps: total(({ skippedSteps }) => skippedSteps),
    ...(tests > 0 && { tests }),
    ...(turnedOff.length > 0 && { turnedOff }),
    stoppedAt: stoppedAt(capture),
    ...(processes.some(({ isWatched }) => isWatched) && { watched: true }),
    ...(ranks.length > 0 && { ranks }),
    ...(unrecordedRanks.length > 0 && { unrecordedRanks }),
    ...(redirected.length > 0 && { redirected }),
    compiled: compiledCoverage(capture),
    sites: callsBySite(capture).map((calls, id) => {
      const covered = siteCoverage(capture.sites[id], calls, checksBySite.get(id) ?? []);
      const [predictedFor, unpredicted] = [prediction.backends.get(id), prediction.gaps.get(id)];
      const skipped = [
        ...(replayedFile ? [] : covered.skipped),
        ...(unpredicted ? [unpredicted] : []),
      ];
      const unread = capture.sites[id].unreadable && { hasUnreadCalls: true };
      return { ...covered, ...unread, skipped, ...(predictedFor && { predictedFor }) };
    }),
    experiments: experimentCoverage(capture),
    ...(!replayedFile && { layers: layerKinds(inspected) }),
    ...(prediction.gaps.size > 0 && { predictionIncomplete: true }),
    nonfiniteElsewhere: judgement.hasNonfiniteElsewhere,
    notes: [...notesOn(capture, judgement), ...experimentNotes(capture), ...notes],
  };
}

function headsBeforeCut({ call }: CallCheck): number {
  const { samples, heads } = call.cut ? new HeadGrid([call.cut.shape]) : gridOf(call);
  return samples * heads;
}

function siteCoverage(site: Site, calls: Call[], checks: CallCheck[]): SiteCoverage {
  const compared = checks.filter((check) => check.compared !== 'nothing');
  const byDifferences = checks.filter(({ call, compared }) => {
    const { right, wrong } = finiteDifferenceVerdicts(call);
    const isSettled =
      wrong.length > 0 || right.length === Object.keys(call.slopes ?? { none: 0 }).length;
    return compared !== 'gradients' && isSettled;
  });
  const deviating = checks.find(({ deviation }) => deviation)?.call;
  const sum = (of: (check: CallCheck) => number): number =>
    compared.reduce((total, check) => total + of(check), 0);
  const headsCompared = sum((check) => check.headsCompared);
  const headsIn = ({ call }: CallCheck): number => gridOf(call).samples * gridOf(call).heads;
  const heads = sum(headsIn);
  const leftOut = (isOutOfTime: boolean): number =>
    sum((check) =>
      Boolean(check.isOutOfTime) === isOutOfTime ? headsIn(check) - check.headsCompared : 0,
    );
  const { shapes, sentences } = shapeCoverage(site, calls, checks, [...compared, ...byDifferences]);
  // Format 1 has no shapes for light steps.
  const unread = site.watched && !site.watched.shapes ? site.watched.calls : 0;
  const unsettled = sum((check) => check.unsettled);
  const hasGradients =
    compared.some((check) => check.compared === 'gradients') || byDifferences.length > 0;
  const differentiated = calls.filter((call) => call.backward);
  const otherLearned = differentiated.find(({ declared }) => declared?.otherLearned)?.declared
    ?.otherLearned;
  const reasons: [boolean, string][] = [
    [Boolean(site.unreadable), whyUnread(site)],
    [
      deviating !== undefined,
      `it is not the plain attention that the replay computes${deviating?.written?.alteredBy ? `, because of ${deviating.written.alteredBy}` : ''}`,
    ],
    [
      byDifferences.length > 0,
      'its gradients were compared only with finite differences of its own forward pass',
    ],
    [
      byDifferences.length === 0 &&
        checks.some(({ call, keepMaskDiffers }) => keepMaskDiffers ?? !isRepeatable(call)),
      "dropout's keep-mask could not be recovered, which rules out comparing the output and all gradients; NaN, Inf and scores are still checked, and dropout 0 allows the rest",
    ],
    [
      compared.some(({ call }) => call.stored.dbias && !comparesBiasGradient(call)),
      "the bias's gradient was not compared, being too large or the same for every key",
    ],
    [
      otherLearned !== undefined,
      `the gradient of ${otherLearned} was not compared, since the replay has only those of q, k, v and sinks`,
    ],
    [
      differentiated.some(
        ({ written, tensors }) => written?.detachedAt && !tensors.dq && !tensors.dk,
      ),
      'its weights are detached, so q and k get no gradient from it',
    ],
    [
      differentiated.some(({ backward }) => backward?.hasOtherGradients),
      'the loss also uses a second result of it, such as the logsumexp, and the replay has no gradients for that',
    ],
    [calls.length > 0 && differentiated.length === 0, NO_BACKWARD],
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
      'a call that was too large to keep was cut to one sample and head, chosen for NaN or Inf or else for the largest q and k',
    ],
    ...sentences.map((sentence): [boolean, string] => [true, sentence]),
    [
      unread > 0,
      `${counted(unread, 'call')} in light steps had no shape recorded, so any new shape among them was not compared`,
    ],
    [
      leftOut(true) > 0,
      `${heads - leftOut(true)} of ${counted(heads, 'head')} fitted the time budget, the riskiest first`,
    ],
    [
      leftOut(false) > 0,
      `the comparison stopped at the first head that differed, which left ${leftOut(false)} of ${counted(heads, 'head')} out`,
    ],
    [
      unsettled > 0,
      `${counted(unsettled, 'head')} differed from the float32 replay but could not be settled in float64`,
    ],
  ];
  const errors = [
    ...compared.map(({ largestError }) => largestError),
    ...byDifferences.flatMap(({ call }) =>
      Object.values(call.slopes ?? {}).map(({ error }) => error),
    ),
  ];
  return {
    site: site.id,
    compared: hasGradients ? 'gradients' : (compared.at(0)?.compared ?? 'nothing'),
    callsCompared: new Set([...compared, ...byDifferences]).size,
    headsCompared,
    ...(headsCompared > 0 && { headsSeen: sum(headsBeforeCut) }),
    ...(shapes.seen > 0 && { shapes }),
    ...(errors.length > 0 && { largestError: errors.reduce((a, b) => Math.max(a, b)) }),
    skipped: reasons.filter(([applies]) => applies).map(([, reason]) => reason),
  };
}
