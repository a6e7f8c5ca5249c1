/** Gathers, for each kept call and each layout, what rules need to know of it and its neighbours. */
import {
  type Call,
  type CallLayout,
  type Capture,
  type Failure,
  fatalFailureOf,
  type TensorSource,
} from '../../capture/capture';
import type { Gpu } from '../../model/gpus';
import { groupBy } from '../../model/group-by';
import { tensorIn } from '../read/layouts';
import { CallMask } from '../read/masks/call-mask';
import { callsBySite } from '../read/places';
import { TracedAxes } from '../read/traced-axes';
import type { CallCheck } from './check-calls';
import { firstNonfinite } from './fault';

export interface InspectedCall {
  call: Call;
  check: CallCheck;
  source: TensorSource;
  mask: CallMask;
  /** Every kept call of its process, itself included. */
  all: InspectedCall[];
  /** Those of them that are in its step. */
  inStep: InspectedCall[];
  /** Every call of its process, kept or not. */
  calls: Call[];
  /** Those of them that share its site and step. */
  siblings: Call[];
}

export interface InspectedLayout {
  layout: CallLayout;
  call: Call | undefined;
  check: CallCheck | undefined;
  source: TensorSource;
  /** The exception that ended the script, if it is this call's. */
  failure: Failure | undefined;
  /** Every call at its site. */
  siblings: Call[];
  /** The GPU to predict for. */
  gpu: Gpu | undefined;
}

export function inspectedCalls({ calls, source }: Capture, checks: CallCheck[]): InspectedCall[] {
  const siteAndStep = ({ site, step }: Call): string => `${site.id} ${step}`;
  const [byProcess, bySiteAndStep] = [
    groupBy(calls, ({ process }) => process),
    groupBy(calls, siteAndStep),
  ];
  const kept = checks.filter(({ call }) => showsWhatWasMeant(call));
  return [...groupBy(kept, ({ call }) => call.process)].flatMap(([process, own]) => {
    const all: InspectedCall[] = [];
    for (const ofStep of groupBy(own, ({ call }) => call.step).values()) {
      const inStep: InspectedCall[] = [];
      for (const check of ofStep) {
        const { call } = check;
        const [mask, siblings] = [
          new CallMask(call, source),
          bySiteAndStep.get(siteAndStep(call)) ?? [],
        ];
        const inspected = {
          call,
          check,
          source,
          mask,
          all,
          inStep,
          siblings,
          calls: byProcess.get(process) ?? [],
        };
        for (const list of [all, inStep]) list.push(inspected);
      }
    }
    return all;
  });
}

/** Not so a file of tensors, a part of a call, or what a compiler made of one. */
function showsWhatWasMeant(call: Call): boolean {
  const { stored, isRepeat, cut, inCompiledCode } = call;
  return (
    Boolean(stored.out ?? call.isAsCalled) &&
    !(isRepeat ?? cut ?? inCompiledCode) &&
    firstNonfinite(call)?.kind !== 'input'
  );
}

/** One that crashed comes first, then those whose numbers are wrong. */
export function inspectedLayouts(
  capture: Capture,
  checks: CallCheck[],
  gpu: Gpu | undefined,
): InspectedLayout[] {
  const [bySite, checkOf] = [
    callsBySite(capture),
    new Map(checks.map((check) => [check.call, check])),
  ];
  const urgency = ({ failure, check }: InspectedLayout): number =>
    failure ? 2 : Number(Boolean(check?.fault));
  return [...groupBy(capture.layouts, ({ process }) => process)].flatMap(([process, layouts]) => {
    const fatal = fatalFailureOf(process);
    const crashed = fatal && layoutOf(fatal, layouts);
    return layouts
      .map((layout) => ({
        layout,
        call: layout.call,
        check: layout.call && checkOf.get(layout.call),
        source: capture.source,
        failure: layout === crashed ? fatal : undefined,
        siblings: bySite[layout.site.id],
        gpu,
      }))
      .sort((a, b) => urgency(b) - urgency(a));
  });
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

/** Whether q and k were projected from different sequences. */
export function isCross({ call: { provenance } }: InspectedCall): boolean {
  const { q, k } = provenance?.inputs ?? {};
  if (!provenance || !q || !k) return false;
  const axes = new TracedAxes(provenance);
  const isProjected = axes.of(k.columns).some((axis) => axes.isFeatures(axis));
  return isProjected && axes.of(q.rows).at(0)?.family !== axes.of(k.rows).at(0)?.family;
}

export function isSelfAttention(subject: InspectedCall): boolean {
  return subject.mask.shape.queries === subject.mask.shape.keys && !isCross(subject);
}
