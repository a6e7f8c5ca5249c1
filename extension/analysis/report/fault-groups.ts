/** Picks the faults that follow from no other, and groups them by cause and line. */
import type { Capture } from '../../capture/capture';
import { groupBy } from '../../model/group-by';
import { isSameLine, placeOf } from '../read/places';
import type { CallCheck } from '../replay/check-calls';
import { errorRank } from '../replay/compare';
import { type Fault, type FaultGroup, firstNonfinite, wasSurvived } from '../replay/fault';
import { inOrderAcrossRanks } from '../replay/ranks';
import { FAULT_RULES } from '../rules';
import type { Context } from '../rules/rule';
import { isSilenced, type Located, runRules } from './run-rules';

type Explain = (fault: Fault) => Located | undefined;

/** `excused` are errors that were measured, but that rounding alone could produce. */
export function groupFaults(
  context: Context,
  checks: CallCheck[],
): Pick<Context, 'faults' | 'firstNonfinite'> & { excused: Fault[] } {
  const { capture } = context;
  const explain: Explain = (fault) => {
    const faults = [{ all: [fault], first: fault, worst: fault, capture, onsetKnown: true }];
    return runRules([FAULT_RULES], { ...context, calls: [], layouts: [], faults }).at(0);
  };
  const roots = rootFaults(capture, checks, explain);
  const groups = groupBy(roots, (fault) => {
    const detection = explain(fault);
    const isSurvived = wasSurvived(fault) && fault.kind !== 'inaccurate';
    const line = placeOf(fault.call.site.location);
    return detection && JSON.stringify([detection.code, line, isSilenced(detection), isSurvived]);
  });
  return {
    faults: [...groups].flatMap(([key, own]) => (key ? groupOf(own, capture, checks) : [])),
    firstNonfinite: roots.filter(({ kind }) => kind !== 'inaccurate'),
    excused: groups.get(undefined) ?? [],
  };
}

/** Every inaccuracy, but only the first NaN or Inf that is a fault: the rest follow from it. */
function rootFaults(capture: Capture, checks: CallCheck[], explain: Explain): Fault[] {
  const replayed = new Map(checks.map(({ call, fault }) => [call, fault]));
  const found = capture.calls.flatMap((call) => replayed.get(call) ?? firstNonfinite(call) ?? []);
  // The part that was kept is used in place of the whole, since it can be replayed.
  const cutAt = new Set(found.flatMap(({ call }) => (call.cut && call.isRepeat ? call.time : [])));
  const faults = inOrderAcrossRanks(
    found.filter(({ call }) => !(call.hasCut && cutAt.has(call.time))),
  );
  const nonfinite = faults.filter(({ kind }) => kind !== 'inaccurate');
  const byTest = groupBy(nonfinite, ({ call }) => call.process.test);
  const roots = new Set([...byTest.values()].flatMap((own) => rootsAmong(own, explain)));
  return faults.filter((fault) => fault.kind === 'inaccurate' || roots.has(fault));
}

/** After one that is silenced or survived, its consequences are skipped and the search goes on. */
function rootsAmong(nonfinite: Fault[], explain: Explain): Fault[] {
  const roots: Fault[] = [];
  const silenced: Fault[] = [];
  let closedStep: number | undefined;
  // The latest step whose NaN or Inf may have gone into the weights.
  let stepInWeights: number | undefined;
  for (const fault of nonfinite) {
    const { kind, step, call } = fault;
    // One that an operation made from finite operands follows from nothing earlier.
    if (step === closedStep && !hasOwnOrigin(fault, roots)) continue;
    const seenIn = call.origin?.kind ?? 'leaf';
    const comesFromWeights =
      kind !== 'produced' && (seenIn === 'leaf' || (call.process.spoiled && seenIn !== 'birth'));
    if (stepInWeights === step - 1 && comesFromWeights) {
      closedStep = stepInWeights = step;
      continue;
    }
    // Only the first few of a kind are kept, and the later ones cannot be replayed.
    const isUnkeptRepeat =
      kind === 'produced' &&
      !fault.replay &&
      silenced.some((each) => isSameLine(each.call.site.location, call.site.location));
    if (!isUnkeptRepeat) {
      const detection = explain(fault);
      if (!detection) continue;
      roots.push(fault);
      if (isSilenced(detection)) silenced.push(fault);
      else if (!wasSurvived(fault)) break;
    }
    closedStep = step;
    stepInWeights = call.process.survivedSteps.has(step) ? undefined : step;
  }
  return roots;
}

function hasOwnOrigin({ kind, call: { origin } }: Fault, earlier: Fault[]): boolean {
  return (
    kind === 'input' &&
    origin?.kind === 'birth' &&
    !earlier.some(({ call }) => isSameLine(call.origin?.location, origin.location))
  );
}

function groupOf(faults: Fault[], capture: Capture, checks: CallCheck[]): FaultGroup {
  const { site } = (faults.findLast(({ kind }) => kind !== 'inaccurate') ?? faults[0]).call;
  const own = faults.filter(({ call }) => call.site === site);
  const size = ({ kind, replay }: Fault): number =>
    kind === 'inaccurate' ? (replay ? errorRank(replay) : 0) : Infinity;
  const [first] = own;
  const worst = own.reduce((a, b) => (size(b) > size(a) ? b : a));
  return { all: faults, first, worst, capture, onsetKnown: isOnset(first, capture, checks) };
}

function isOnset({ call }: Fault, capture: Capture, checks: CallCheck[]): boolean {
  const previous = capture.calls.findLast(
    (other) => other.site === call.site && other.step < call.step,
  );
  // `watch` logs few steps, so the one before in the capture may be long past.
  if (previous && call.process.isWatched && previous.step < call.step - 1) return false;
  return (
    !previous ||
    checks.some(
      (check) =>
        check.call.site === call.site &&
        check.call.step === previous.step &&
        check.compared === 'gradients',
    )
  );
}
