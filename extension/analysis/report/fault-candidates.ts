/** The candidates that come from wrong numbers. */
import type { Capture } from '../../capture/capture';
import { groupBy } from '../../model/group-by';
import { callsOnLine, isSameLine, placeOf } from '../read/places';
import type { CallCheck } from '../replay/check-calls';
import { errorRank } from '../replay/compare';
import { type Fault, firstNonfinite, wasSurvived } from '../replay/fault';
import { inOrderAcrossRanks } from '../replay/ranks';
import { CAUSES } from '../rules';
import { type Candidate, isSilenced } from '../rules/candidate';
import type { Case, Cause } from '../rules/cause';
import { symptom } from '../rules/wording';

export function faultCandidates(
  capture: Capture,
  checks: CallCheck[],
): { candidates: Candidate[]; excused: Fault[]; roots: Fault[] } {
  const all = rootFaults(capture, checks);
  const excused: Fault[] = [];
  const groups = new Map<string, { cause: Cause; faults: Fault[] }>();
  for (const fault of all) {
    const cause = causeOf(fault);
    if (!cause) {
      excused.push(fault);
      continue;
    }
    const key = JSON.stringify([
      cause.code,
      placeOf(fault.call.site.location),
      isFaultSilenced(fault, cause),
      wasSurvived(fault) && fault.kind !== 'inaccurate',
    ]);
    const group = groups.get(key) ?? { cause, faults: [] };
    group.faults.push(fault);
    groups.set(key, group);
  }
  const candidates = [...groups.values()].map(({ cause, faults }): Candidate => {
    const of = caseOf(faults, capture, checks);
    const { call, step, sample, head, row, role } = of.first;
    const account = cause.account(of);
    return {
      ...account,
      code: cause.code,
      severity: 'error',
      site: call.site,
      call: call.id,
      step,
      time: faults[0].time,
      focus: of.worst.call.id,
      symptom: symptom(of),
      spot: { sample, head, row, tensor: role, ...account.spot },
      nonfinite: faults.findLast(({ kind }) => kind !== 'inaccurate'),
      alsoAt: faults.map((each) => each.call.site),
      investigate: () =>
        cause.investigate?.(of, capture.source, callsOnLine(capture.calls, call)) ?? {},
    };
  });
  return { candidates, excused, roots: all.filter(({ kind }) => kind !== 'inaccurate') };
}

function causeOf(fault: Fault): Cause | undefined {
  return CAUSES.find((cause) => cause.explains(fault));
}

/** Every inaccuracy, but only the first NaN or Inf that is a fault: the rest follow from it. */
function rootFaults(capture: Capture, checks: CallCheck[]): Fault[] {
  const replayed = new Map(checks.map(({ call, fault }) => [call, fault]));
  const found = capture.calls.flatMap((call) => replayed.get(call) ?? firstNonfinite(call) ?? []);
  // The part that was kept speaks for the whole, since it can be replayed.
  const cutAt = new Set(found.flatMap(({ call }) => (call.cut && call.isRepeat ? call.time : [])));
  const faults = inOrderAcrossRanks(
    found.filter(({ call }) => !(call.hasCut && cutAt.has(call.time))),
  );
  const nonfinite = faults.filter(({ kind }) => kind !== 'inaccurate');
  const byTest = groupBy(nonfinite, ({ call }) => call.process.test);
  const roots = new Set([...byTest.values()].flatMap(rootsAmong));
  return faults.filter((fault) => fault.kind === 'inaccurate' || roots.has(fault));
}

/** One that is silenced or survived takes its consequences with it, and the search goes on. */
function rootsAmong(nonfinite: Fault[]): Fault[] {
  const roots: Fault[] = [];
  const silenced: Fault[] = [];
  let closedStep: number | undefined;
  // The latest step whose NaN or Inf may have gone into the weights.
  let spoiledStep: number | undefined;
  for (const fault of nonfinite) {
    const { kind, step, call } = fault;
    // One that an operation made from finite operands follows from nothing earlier.
    if (step === closedStep && !hasOwnOrigin(fault, roots)) continue;
    const seenIn = call.origin?.kind ?? 'leaf';
    const comesFromWeights =
      kind !== 'produced' && (seenIn === 'leaf' || (call.process.spoiled && seenIn !== 'birth'));
    if (spoiledStep === step - 1 && comesFromWeights) {
      closedStep = spoiledStep = step;
      continue;
    }
    // Only the first few of a kind are kept, and the later ones cannot be replayed.
    const isUnkeptRepeat =
      kind === 'produced' &&
      !fault.replay &&
      silenced.some((each) => isSameLine(each.call.site.location, call.site.location));
    if (!isUnkeptRepeat) {
      const cause = causeOf(fault);
      if (!cause) continue;
      roots.push(fault);
      if (isFaultSilenced(fault, cause)) silenced.push(fault);
      else if (!wasSurvived(fault)) break;
    }
    closedStep = step;
    spoiledStep = call.process.survivedSteps.has(step) ? undefined : step;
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

function caseOf(faults: Fault[], capture: Capture, checks: CallCheck[]): Case {
  const { site } = (faults.findLast(({ kind }) => kind !== 'inaccurate') ?? faults[0]).call;
  const own = faults.filter(({ call }) => call.site === site);
  const size = ({ kind, replay }: Fault): number =>
    kind === 'inaccurate' ? (replay ? errorRank(replay) : 0) : Infinity;
  const [first] = own;
  const worst = own.reduce((a, b) => (size(b) > size(a) ? b : a));
  return { first, worst, onsetKnown: isOnset(first, capture, checks) };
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

function isFaultSilenced(fault: Fault, cause: Cause): boolean {
  const { location } = cause.account({ first: fault, worst: fault, onsetKnown: true });
  return isSilenced({ code: cause.code, site: fault.call.site, location });
}
