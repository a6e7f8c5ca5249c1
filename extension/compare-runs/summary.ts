/** Builds the comparison's verdict, and notes on what it does not cover. */
import { nameOf, placeOf } from '../analysis/read/places';
import { stoppedAt } from '../analysis/report/ending';
import type { Capture, Site } from '../capture/capture';
import { uncomparedRuns } from '../common/problems';
import { counted, formatError, listed, shortPlace } from '../model/format';
import { groupBy } from '../model/group-by';
import type { FloatDtype } from '../model/precision';
import { RUN_NAMES } from '../model/roles';
import type {
  ComparedTensor,
  FirstDifference,
  GivenDifference,
  LayerErrors,
  RunComparison,
  RunFacts,
  SiteName,
  SitePair,
  Unmatched,
} from '../protocol/comparison';
import { describeSite } from '../text/comparison';
import { TENSOR_NAMES } from '../text/names';
import type { ForwardComparison } from './forward';
import { describeException } from './messages';
import type { Pairing } from './pairing';
import type { Runs } from './runs';

export interface Totals {
  dtype: FloatDtype;
  /** The largest difference that is within rounding. */
  largest: number;
  /** Calls whose values were skipped because time ran out. */
  late: number;
  backwards: number;
  /** Calls in which one run scaled q or k itself. */
  folded: number;
  skipped: Set<ComparedTensor>;
  /** A pass before the first difference was compared only by its norms. */
  mayDifferEarlier: boolean;
}

interface Outcome {
  pairing: Pairing;
  sites: SitePair[];
  first: FirstDifference | undefined;
  given: GivenDifference[];
  layers: LayerErrors[];
  forward: ForwardComparison;
  totals: Totals;
}

export function summarise({ captures }: Runs, outcome: Outcome): RunComparison {
  const { pairing, sites, first, given, layers, forward } = outcome;
  const runs = captures.map(factsOf);
  const unmatched = [...unmatchedIn(pairing), ...captures.flatMap(unreadableIn)];
  const outputs = forward.outputs.map(({ kind, names, relative, values, agrees }) => ({
    kind,
    names,
    relative,
    values,
    agrees,
  }));
  const details = {
    runs,
    given,
    first,
    outputs,
    layers,
    sites,
    unmatched,
    notes: [...notesOn(outcome), ...captures.flatMap(probeFailuresIn)],
  };
  if (pairing.pairs.length > 0) {
    const verdict = verdictOn(runs, outcome);
    const unlike = pairing.left.find(({ trainsDifferently }) => trainsDifferently);
    if (verdict.verdict !== 'same' || !unlike) return { version: 1, ...verdict, ...details };
    const problem = {
      code: 'not-compared',
      message: `${verdict.title}, but in step ${unlike.call.step} they train with different calls.`,
      nextStep: 'Give both runs the same layers, and the same number of batches in a step.',
    } as const;
    return { ...uncomparedRuns(problem), ...details };
  }
  const empty = RUN_NAMES.filter((_, side) => runs[side].calls === 0);
  const endings = runs.flatMap(({ endedBy }, side) =>
    endedBy ? ` ${RUN_NAMES[side]} was ended by “${endedBy}”.` : [],
  );
  const problem = {
    code: 'not-compared',
    message:
      (empty.length > 0
        ? `No attention call was recorded in ${listed(empty)}.`
        : 'No call of one run could be paired with a call of the other.') + endings.join(''),
    nextStep: 'Each run must call its model, on the same input.',
  } as const;
  return { ...uncomparedRuns(problem), ...details, notes: [] };
}

export function siteNameOf(site: Site): SiteName {
  return { name: nameOf(site), ...placeOf(site.location), rank: site.rank };
}

function verdictOn(
  runs: RunFacts[],
  { pairing, sites, first, given, forward, totals }: Outcome,
): Pick<RunComparison, 'verdict' | 'title' | 'message'> {
  if (first) {
    const { stage, step } = first;
    const isInCall = stage !== 'model-output' && stage !== 'loss';
    const where = `step ${step}${isInCall ? `, in ${describeSite(sites[first.site].sides[0])}` : ''}`;
    const [title, ...rest] = [
      ...given.map(({ message }) => message.replace(/\.$/, '')),
      ...(given.length === 0 ? headlineOf(first) : []),
      `The runs first differ at ${where}: ${first.title}`,
    ];
    return { verdict: 'different', title, message: [...rest, first.message].join('. ') };
  }
  const calls = counted(pairing.pairs.length, 'call');
  const message =
    totals.largest > 0
      ? `The largest difference is ${formatError(totals.largest)}, which is within the rounding of ${totals.dtype}.`
      : `Every ${forward.layers.some(({ isEquivalent }) => isEquivalent) ? 'other ' : ''}value and norm that was compared is equal.`;
  const failed = runs.flatMap(({ endedBy }, side) =>
    endedBy ? { name: RUN_NAMES[side], endedBy } : [],
  );
  const kinds = new Set(
    forward.outputs.map(({ kind }) => (kind === 'loss' ? 'losses' : 'outputs')),
  );
  const also = kinds.size > 0 ? `, and in their ${listed([...kinds])}` : '';
  if (failed.length !== 1)
    return {
      verdict: 'same',
      title: `The runs agree in the ${calls} that could be compared${also}`,
      message,
    };
  const [{ name, endedBy }] = failed;
  return {
    verdict: 'different',
    title: `Only ${name} fails, but not in the ${calls} that could be compared`,
    message: `It was ended by “${endedBy}”. ${message}`,
  };
}

function headlineOf({ cause, module }: FirstDifference): string[] {
  if (cause) return [`${cause.message}; ${shortPlace(cause.library ?? cause)}`];
  const [ofA, ofB] = module?.sides ?? [];
  const line = ofB ?? ofA;
  if (!line?.file) return [];
  const where = `${line.module ? `in ${line.module}; ` : 'at '}${shortPlace(line)}`;
  return [ofB ? `B first differs from A ${where}` : `B leaves out what A computes ${where}`];
}

function factsOf(capture: Capture): RunFacts {
  const { path, manifest, processes, calls } = capture;
  return {
    capture: path,
    command: manifest.command,
    torch: processes.find(({ torch }) => torch)?.torch?.version,
    steps: Math.max(0, ...processes.map(({ steps }) => steps)),
    calls: calls.filter(({ isRepeat }) => !isRepeat).length,
    endedBy: failureOf(capture),
  };
}

/** A run that was cancelled, or still goes on, has no `exit` and has not failed. */
function failureOf(capture: Capture): string | undefined {
  const ending = stoppedAt(capture);
  if (ending !== 'failure') return ending === 'nonfinite' ? 'NaN or Inf' : undefined;
  const exception = capture.processes.find((process) => process.exception)?.exception;
  const { exit } = capture.manifest;
  if (exception) return describeException(exception);
  return exit && (exit.signal ?? `exit status ${exit.code ?? 'unknown'}`);
}

function unmatchedIn({ left }: Pairing): Unmatched[] {
  const groups = groupBy(left, ({ side, call, reason }) => [side, call.site.id, reason].join());
  return [...groups.values()].map(({ 0: { side, call, reason }, length }) => ({
    ...siteNameOf(call.site),
    run: RUN_NAMES[side],
    calls: length,
    reason,
  }));
}

function probeFailuresIn({ processes }: Capture, side: number): string[] {
  const error = processes.flatMap(({ probeErrors }) => probeErrors).at(0);
  const last = error?.trim().split('\n').at(-1);
  return last
    ? [`The probe failed in ${RUN_NAMES[side]} (${last}), so its record is incomplete.`]
    : [];
}

function unreadableIn({ sites }: Capture, side: number): Unmatched[] {
  return sites
    .filter(({ unreadable }) => unreadable)
    .map((site) => ({
      ...siteNameOf(site),
      run: RUN_NAMES[side],
      calls: 1,
      reason: 'the probe could not read or count its calls',
    }));
}

function notesOn({ pairing: { pairs, left }, sites, first, forward, totals }: Outcome): string[] {
  const equivalent = forward.layers.filter(({ isEquivalent }) => isEquivalent).length;
  const { late, backwards, folded, skipped, mayDifferEarlier } = totals;
  const byNorms = pairs.length - sites.reduce((sum, { byValue }) => sum + byValue, 0);
  const isScaled = pairs.some(
    ({ calls: [a, b] }) => a.backward?.lossScale !== b.backward?.lossScale,
  );
  const gradients = listed([...skipped].map((tensor) => TENSOR_NAMES[tensor]));
  return [
    byNorms > 0 &&
      `${counted(byNorms, 'call')} had only norms to compare, and norms can miss a difference.${first && mayDifferEarlier ? ' So the runs may differ earlier.' : ''}`,
    left.some(
      ({ call, trainsDifferently }) => trainsDifferently && first && call.step <= first.step,
    ) && 'By then the runs had trained with different calls, so they may differ earlier.',
    late > 0 && `Time ran out before the values of ${counted(late, 'call')} were compared.`,
    !first &&
      forward.outputs.length === 0 &&
      "The models' outputs were not compared, so they may differ after the last attention call.",
    equivalent > 0 &&
      `In ${counted(equivalent, 'call')}, q, k or v differ and the result does not, as when weights are permuted to suit another rotary pairing, or heads are laid out differently.${backwards > 0 ? ' So dQ and dK were not compared there.' : ''}`,
    !first && backwards === 0 && 'No backward pass was compared.',
    skipped.size > 0 &&
      `${gradients} could not be compared, because the shapes differ. That happens when only one run repeats k and v for grouped heads.`,
    folded > 0 && 'One run scales q or k itself, so those were compared with the scale applied.',
    isScaled && 'Gradients were compared with the loss scale divided out.',
  ].filter((note) => note !== false);
}
