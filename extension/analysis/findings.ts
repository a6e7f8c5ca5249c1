/** Faults in, findings out: one per cause and line, the earliest first. */
import type { Capture } from '../capture/capture';
import type { SourceLine } from '../capture/schema';
import type { Finding } from '../protocol/report';
import { CAUSES } from './causes';
import type { Cause } from './causes/cause';
import { byTime, type Fault, firstNonfinite } from './fault';
import { predictedFindings } from './causes/predicted';
import { nameOf, placeOf } from './places';
import type { PredictedFailure } from './prediction';
import type { CallSurvey } from './survey';

export interface Judgement {
  findings: Finding[];
  /** Findings that a comment in the script silences. */
  ignored: Finding[];
  /** Errors that were measured, but that rounding alone could produce. */
  excused: Fault[];
  /** The call that shows the first finding at its worst. */
  focus: number | undefined;
}

export function judge(
  capture: Capture,
  surveys: CallSurvey[],
  failures: PredictedFailure[],
): Judgement {
  const judgement: Judgement = { findings: [], ignored: [], excused: [], focus: undefined };
  const groups = new Map<string, { cause: Cause; faults: Fault[] }>();
  for (const fault of rootFaults(capture, surveys)) {
    const cause = causeOf(fault);
    if (!cause) {
      judgement.excused.push(fault);
      continue;
    }
    const key = JSON.stringify([
      cause.code,
      placeOf(fault.call.site.location),
      isSilenced(fault, cause),
    ]);
    groups.set(key, { cause, faults: [...(groups.get(key)?.faults ?? []), fault] });
  }
  for (const { cause, faults } of groups.values()) {
    const { finding, worst } = toFinding(cause, faults, capture, surveys);
    if (isSilenced(worst, cause)) {
      judgement.ignored.push(finding);
    } else {
      judgement.findings.push(finding);
      judgement.focus ??= worst.call.id;
    }
  }
  for (const { finding, location } of predictedFindings(failures)) {
    if (ignores(location, finding.code)) {
      judgement.ignored.push(finding);
    } else {
      judgement.findings.push(finding);
      judgement.focus ??= finding.evidence.call;
    }
  }
  return judgement;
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
    if (!isSilenced(fault, cause)) break;
    silencedStep = fault.step;
  }
  return faults.filter((fault) => fault.kind === 'inaccurate' || roots.has(fault));
}

function toFinding(
  cause: Cause,
  faults: Fault[],
  capture: Capture,
  surveys: CallSurvey[],
): { finding: Finding; worst: Fault } {
  const { site } = (faults.find(({ kind }) => kind !== 'inaccurate') ?? faults[0]).call;
  const own = faults.filter(({ call }) => call.site === site);
  const size = ({ kind, replay }: Fault): number =>
    kind === 'inaccurate' ? (replay?.error ?? 0) : Infinity;
  const [first] = own;
  const worst = own.reduce((a, b) => (size(b) > size(a) ? b : a));
  const account = cause.account({
    first,
    worst,
    onsetKnown: isOnset(first, capture, surveys),
  });

  const blamed = placeOf(account.location ?? site.location);
  const callPlace = placeOf(site.location);
  const elsewhere = blamed.file !== callPlace.file || blamed.line !== callPlace.line;
  const alsoIn = [...new Set(faults.map(({ call }) => call.site))]
    .filter((other) => other !== site)
    .map(nameOf);
  const others = alsoIn.length ? ` and ${alsoIn.length} more` : '';
  const finding: Finding = {
    code: cause.code,
    severity: 'error',
    ...blamed,
    title: `${cause.code} in ${nameOf(site)}: ${account.title}`,
    message: `${nameOf(site)}${others}: ${account.message}`,
    evidence: {
      call: first.call.id,
      step: first.step,
      module: site.module ?? null,
      sample: first.sample,
      head: first.head,
      row: account.row ?? first.row,
      tensor: account.row === undefined ? first.role : 'mask',
      figures: account.figures,
      ...(alsoIn.length ? { alsoIn } : {}),
    },
    related: [
      ...(elsewhere && site.location
        ? [{ ...callPlace, message: 'The attention call that received it.' }]
        : []),
      ...(account.related ?? []).map(({ file, line, message }) => ({ file, line, message })),
    ],
    fix: { summary: account.fix, verified: false },
  };
  return { finding, worst };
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

function isSilenced(fault: Fault, cause: Cause): boolean {
  const { location } = cause.account({ first: fault, worst: fault, onsetKnown: true });
  return [fault.call.site.location, location].some((line) => ignores(line, cause.code));
}

function ignores(line: SourceLine | undefined, code: string): boolean {
  const codes = /#\s*attnscope:\s*ignore\s*\[([^\]]*)\]/i.exec(line?.text ?? '')?.[1];
  return codes?.split(',').some((each) => each.trim() === code) ?? false;
}
