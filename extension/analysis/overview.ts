/** What the panel needs before it asks for a head: the kept calls, and each site's history. */
import type { Call, Capture } from '../capture/capture';
import { BACKENDS } from '../model/backend-choice';
import type { KeptCall, Overview, StepPoint } from '../protocol/heatmap';
import type { Finding } from '../protocol/report';
import { gridOf } from './call-reader';
import { callsBySite } from './coverage';
import { firstNonfinite } from './fault';
import type { Judgement } from './findings';
import { summaryOf } from './layouts/picture';
import type { CallSurvey } from './survey';

export function overviewOf(
  capture: Capture,
  surveys: CallSurvey[],
  { focus, findings }: Judgement,
): Pick<Overview, 'calls' | 'focus' | 'layouts' | 'history'> {
  return {
    calls: surveys.map((survey) => keptCall(survey, findings)),
    focus,
    layouts: capture.layouts.map(summaryOf),
    history: callsBySite(capture).map(historyOf),
  };
}

function keptCall({ call, compared, fault, worst }: CallSurvey, findings: Finding[]): KeptCall {
  const { samples, heads } = gridOf(call);
  const [queries, keys] = [call.tensors.q, call.tensors.k].map(
    ({ shape }) => shape[shape.length - 2],
  );
  const finiteState = compared === 'gradients' ? 'agrees' : 'not-compared';
  const faultState = firstNonfinite(call) ? 'nonfinite' : fault && 'wrong';
  const forecast = findings.find(
    ({ predicted, evidence }) => predicted && evidence.call === call.id,
  );
  const ran = BACKENDS.find((backend) => backend === call.backend) ?? 'efficient';
  const shown = findings.find(({ evidence }) => evidence.call === call.id);
  const { sample = worst.sample, head = worst.head } = shown && !faultState ? shown.evidence : {};
  return {
    ...{ call: call.id, site: call.site.id, step: call.step, samples, heads, queries, keys },
    worst: { sample, head, role: worst.role },
    hasBackward: Boolean(call.stored.gradOut),
    dtype: call.tensors.q.dtype,
    backend: BACKENDS.find((backend) => backend === forecast?.predicted?.backend) ?? ran,
    state: faultState ?? finiteState,
  };
}

/** A step with several calls at one site shows their largest. */
function historyOf(calls: Call[]): StepPoint[] {
  const points = new Map<number, StepPoint>();
  const add = (
    step: number,
    series: 'largestScore' | 'gradientNorm',
    value: number | null,
  ): void => {
    const point = points.get(step) ?? { step };
    const before = point[series];
    point[series] = before === null || value === null ? null : Math.max(before ?? 0, value);
    points.set(step, point);
  };
  for (const call of calls) {
    if (call.tensors.out) add(call.step, 'largestScore', call.scores?.largest ?? null);
    if (!call.backward) continue;
    const gradients = [call.tensors.dq, call.tensors.dk, call.tensors.dv];
    const norm =
      Math.hypot(...gradients.map((facts) => facts?.norm ?? 0)) / (call.backward.lossScale ?? 1);
    add(
      call.backward.step,
      'gradientNorm',
      gradients.some((facts) => facts?.nonfinite) ? null : norm,
    );
  }
  return [...points.values()].sort((a, b) => a.step - b.step);
}
