/** The candidates that come from how calls were made, and from the exception that ended the script. */
import {
  type Call,
  type CallLayout,
  type Capture,
  type Failure,
  fatalFailureOf,
  type Process,
  type Site,
} from '../../capture/capture';
import type { Gpu } from '../../model/gpus';
import { groupBy } from '../../model/group-by';
import { tensorIn } from '../read/layouts';
import { CallMask } from '../read/masks/call-mask';
import { callsBySite } from '../read/places';
import type { CallCheck } from '../replay/check-calls';
import { firstNonfinite } from '../replay/fault';
import { AUTOPSIES, INSPECTIONS, LAYOUT_INSPECTIONS, SITE_INSPECTIONS } from '../rules';
import { asCandidate, type Candidate } from '../rules/candidate';
import type { Claim, LayoutSubject, Subject } from '../rules/cause';
import { firstFound } from '../rules/first-found';

export function claimedCandidates(
  capture: Capture,
  checks: CallCheck[],
  gpu: Gpu | undefined,
): Candidate[] {
  const ofSites = capture.sites.flatMap((site) =>
    SITE_INSPECTIONS.flatMap((inspect) =>
      asCandidate(inspect(site), { site, call: undefined, step: site.step ?? 0, time: 0 }),
    ),
  );
  const index = {
    bySite: callsBySite(capture),
    checks: new Map(checks.map((check) => [check.call, check])),
  };
  const ofProcesses = capture.processes.flatMap((process) => {
    const fatal = fatalFailureOf(process);
    const ofLayouts = inspectLayouts(layoutSubjects(capture, process, index, fatal, gpu));
    const isExplained = ofLayouts.some(({ isCrash }) => isCrash);
    return [
      ...ofLayouts,
      ...inspectCalls(capture, process, checks),
      ...(fatal && !isExplained ? autopsy(fatal) : []),
    ];
  });
  return [...ofSites, ...ofProcesses];
}

/** In each group a site is heard until it has said something graver than a note. */
function inspect<Each, Found extends Claim>(
  groups: ((subject: Each) => Found | undefined)[][],
  subjects: Each[],
  siteOf: (subject: Each) => Site,
): [Each, Found][] {
  return groups.flatMap((inspections) => {
    const spoken = new Set<Site>();
    return subjects.flatMap((subject): [Each, Found][] => {
      const claim = spoken.has(siteOf(subject)) ? undefined : firstFound(inspections, subject);
      if (claim && claim.severity !== 'note') spoken.add(siteOf(subject));
      return claim ? [[subject, claim]] : [];
    });
  });
}

function inspectCalls(capture: Capture, process: Process, checks: CallCheck[]): Candidate[] {
  const calls = capture.calls.filter((call) => call.process === process);
  const occasionOf = ({ site, step }: Call): string => `${site.id} ${step}`;
  const byOccasion = groupBy(calls, occasionOf);
  const byStep = new Map<number, Subject[]>();
  const all: Subject[] = [];
  for (const check of checks) {
    const { call } = check;
    // With no output it is a file of tensors, whose options say what is meant.
    const isOwn = call.stored.out && call.process === process && !call.isRepeat;
    // A part of a call, or what a compiler made of one, does not show what was meant.
    const isAsWritten = !call.cut && !call.inCompiledCode;
    if (!isOwn || !isAsWritten || firstNonfinite(call)?.kind === 'input') continue;
    const inStep = byStep.get(call.step) ?? [];
    byStep.set(call.step, inStep);
    const subject = {
      call,
      check,
      source: capture.source,
      mask: new CallMask(call, capture.source),
      all,
      inStep,
      calls,
      siblings: byOccasion.get(occasionOf(call)) ?? [],
    };
    for (const list of [all, inStep]) list.push(subject);
  }
  return inspect(INSPECTIONS, all, ({ call }) => call.site).flatMap(([{ call }, claim]) =>
    asCandidate(claim, { site: call.site, call: call.id, step: call.step, time: call.time }),
  );
}

/** The one that crashed comes first, then those whose numbers are wrong. */
function layoutSubjects(
  capture: Capture,
  process: Process,
  { bySite, checks }: { bySite: Call[][]; checks: Map<Call, CallCheck> },
  fatal: Failure | undefined,
  gpu: Gpu | undefined,
): LayoutSubject[] {
  const layouts = capture.layouts.filter((layout) => layout.process === process);
  const crashed = fatal && layoutOf(fatal, layouts);
  const urgency = ({ failure, check }: LayoutSubject): number =>
    failure ? 2 : Number(Boolean(check?.fault));
  return layouts
    .map((layout) => ({
      layout,
      call: layout.call,
      source: capture.source,
      gpu,
      check: layout.call && checks.get(layout.call),
      failure: layout === crashed ? fatal : undefined,
      siblings: bySite[layout.site.id],
    }))
    .sort((a, b) => urgency(b) - urgency(a));
}

/** A failure in backward can come from a node before the call, and then names only the site. */
function layoutOf(
  { call, site, phase, step }: Failure,
  layouts: CallLayout[],
): CallLayout | undefined {
  if (call) return call.layout;
  const own = layouts.filter((layout) => layout.site === site);
  const uncalled = own.findLast(
    (layout) =>
      !layout.call &&
      layout.step === step &&
      (phase === 'backward') === Boolean(tensorIn(layout, 'gradOut')),
  );
  return uncalled ?? (phase === 'backward' ? own.findLast((layout) => layout.call) : undefined);
}

function inspectLayouts(subjects: LayoutSubject[]): Candidate[] {
  return inspect(LAYOUT_INSPECTIONS, subjects, ({ layout }) => layout.site).flatMap(
    ([{ layout, failure }, claim]) =>
      asCandidate(claim, {
        site: layout.site,
        call: layout.call?.id,
        time: layout.time,
        step: failure?.step ?? layout.step,
        layout: { id: layout.id, ...claim.shows },
      }),
  );
}

function autopsy(fatal: Failure): Candidate[] {
  const { site, call, step } = fatal;
  const at = { site, call: call?.id, step, time: Infinity, isCrash: true };
  return asCandidate(firstFound(AUTOPSIES, fatal), at);
}
