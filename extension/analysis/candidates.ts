/** Everything that the causes have to say about a capture, before it is put in order. */
import type { Capture, Site } from '../capture/capture';
import { AUTOPSIES, CAUSES, INSPECTIONS, SITE_INSPECTIONS } from './causes';
import type { Case, Cause, Claim, Insight, Subject } from './causes/cause';
import { symptom } from './causes/wording';
import { byTime, type Fault, firstNonfinite } from './fault';
import { CallMask } from './masks/call-mask';
import { ignores, placeOf } from './places';
import type { CallSurvey } from './survey';

export interface Candidate extends Claim {
  site: Site;
  alsoAt?: Site[];
  call: number | undefined;
  /** The call that shows it at its worst. */
  focus: number | undefined;
  step: number;
  time: number;
  /** For a fault in the numbers: "gradients are NaN at step 2". */
  symptom?: string;
  isCrash?: boolean;
  investigate: () => Insight;
}

export function claimedCandidates(
  { processes, sites, calls, source }: Capture,
  surveys: CallSurvey[],
): Candidate[] {
  const candidates: Candidate[] = [];
  const add = (
    claim: Claim | undefined,
    at: Pick<Candidate, 'site' | 'call' | 'step' | 'time' | 'isCrash'>,
  ): void => {
    if (claim)
      candidates.push({
        ...claim,
        ...at,
        focus: at.call,
        investigate: () => ({ proof: claim.prove?.() }),
      });
  };
  for (const site of sites) {
    for (const inspect of SITE_INSPECTIONS)
      add(inspect(site), { site, call: undefined, step: site.step ?? 0, time: 0 });
  }
  for (const process of processes) {
    const all: Subject[] = [];
    for (const survey of surveys) {
      const { call } = survey;
      // With no output it is a file of tensors, whose options say what is meant.
      if (
        !call.stored.out ||
        call.process !== process ||
        call.isRepeat ||
        firstNonfinite(call)?.kind === 'input'
      )
        continue;
      all.push({ call, survey, source, all, calls, mask: new CallMask(call, source) });
    }
    for (const inspections of INSPECTIONS) {
      const spoken = new Set<Site>();
      for (const subject of all) {
        const { site, id, step, time } = subject.call;
        if (spoken.has(site)) continue;
        const claim = inspections.reduce<Claim | undefined>(
          (found, inspect) => found ?? inspect(subject),
          undefined,
        );
        if (claim && claim.severity !== 'note') spoken.add(site);
        add(claim, { site, call: id, step, time });
      }
    }
    // One that the script caught, to fall back on something else, is its own business.
    const fatal = process.failures.findLast(
      ({ exception }) => exception.message === process.exception?.message,
    );
    if (!fatal) continue;
    const claim = AUTOPSIES.map((autopsy) => autopsy(fatal)).find(Boolean);
    add(claim, {
      site: fatal.site,
      call: fatal.call?.id,
      step: fatal.step,
      time: Infinity,
      isCrash: true,
    });
  }
  return candidates;
}

export function faultCandidates(
  capture: Capture,
  surveys: CallSurvey[],
): { candidates: Candidate[]; excused: Fault[] } {
  const excused: Fault[] = [];
  const groups = new Map<string, { cause: Cause; faults: Fault[] }>();
  for (const fault of rootFaults(capture, surveys)) {
    const cause = causeOf(fault);
    if (!cause) {
      excused.push(fault);
      continue;
    }
    const key = JSON.stringify([
      cause.code,
      placeOf(fault.call.site.location),
      isFaultSilenced(fault, cause),
    ]);
    groups.set(key, { cause, faults: [...(groups.get(key)?.faults ?? []), fault] });
  }
  const candidates = [...groups.values()].map(({ cause, faults }): Candidate => {
    const of = caseOf(faults, capture, surveys);
    const { call, step, sample, head, row, role } = of.first;
    const account = cause.account(of);
    return {
      ...{ ...account, code: cause.code, severity: 'error', site: call.site, call: call.id },
      ...{ step, time: faults[0].time, focus: of.worst.call.id, symptom: symptom(of) },
      spot: { sample, head, row, tensor: role, ...account.spot },
      alsoAt: faults.map((each) => each.call.site),
      investigate: () => cause.investigate?.(of, capture.source) ?? {},
    };
  });
  return { candidates, excused };
}

function causeOf(fault: Fault): Cause | undefined {
  return CAUSES.find((cause) => cause.explains(fault));
}

/** Every inaccuracy, but only the first NaN or Inf that is a fault: the rest follow from it. */
function rootFaults(capture: Capture, surveys: CallSurvey[]): Fault[] {
  const replayed = new Map(surveys.map(({ call, fault }) => [call, fault]));
  const faults = capture.calls
    .map((call) => replayed.get(call) ?? firstNonfinite(call))
    .filter((fault) => fault !== undefined)
    .sort(byTime);
  const roots = new Set<Fault>();
  let silencedStep: number | undefined;
  for (const fault of faults) {
    const cause = fault.kind !== 'inaccurate' && fault.step !== silencedStep && causeOf(fault);
    if (!cause) continue;
    roots.add(fault);
    // A silenced one takes its step's consequences with it, and no more.
    if (!isFaultSilenced(fault, cause)) break;
    silencedStep = fault.step;
  }
  return faults.filter((fault) => fault.kind === 'inaccurate' || roots.has(fault));
}

function caseOf(faults: Fault[], capture: Capture, surveys: CallSurvey[]): Case {
  const { site } = (faults.find(({ kind }) => kind !== 'inaccurate') ?? faults[0]).call;
  const own = faults.filter(({ call }) => call.site === site);
  const size = ({ kind, replay }: Fault): number =>
    kind === 'inaccurate' ? (replay?.error ?? 0) : Infinity;
  const [first] = own;
  const worst = own.reduce((a, b) => (size(b) > size(a) ? b : a));
  return { first, worst, onsetKnown: isOnset(first, capture, surveys) };
}

function isOnset({ call }: Fault, capture: Capture, surveys: CallSurvey[]): boolean {
  const previous = capture.calls.findLast(
    (other) => other.site === call.site && other.step < call.step,
  );
  return (
    !previous ||
    surveys.some(
      (survey) =>
        survey.call.site === call.site &&
        survey.call.step === previous.step &&
        survey.compared === 'gradients',
    )
  );
}

export function isSilenced({
  code,
  site,
  location,
}: Pick<Candidate, 'code' | 'site' | 'location'>): boolean {
  return [site.location, location].some((line) => ignores(line, code));
}

function isFaultSilenced(fault: Fault, cause: Cause): boolean {
  const { location } = cause.account({ first: fault, worst: fault, onsetKnown: true });
  return isSilenced({ code: cause.code, site: fault.call.site, location });
}
