/** What the panel needs before it asks for a head: the kept calls, and each site's history. */
import type { Call, Capture } from '../capture/capture';
import { GRADIENT_ROLES, type KeptCall, type Overview, type StepPoint } from '../protocol/heatmap';
import { callsBySite } from './coverage';
import { firstNonfinite } from './fault';
import type { Judgement } from './findings';
import { gridOf } from './specimen';
import type { CallSurvey } from './survey';

export function overviewOf(
  capture: Capture,
  surveys: CallSurvey[],
  { focus }: Judgement,
): Overview {
  const withGradients = surveys.filter(({ call }) =>
    GRADIENT_ROLES.some((role) => call.stored[role]),
  );
  return {
    calls: withGradients.map(keptCall),
    focus,
    history: callsBySite(capture).map(historyOf),
  };
}

function keptCall({ call, compared, fault, worst }: CallSurvey): KeptCall {
  const { samples, heads } = gridOf(call);
  const finiteState = compared === 'gradients' ? 'agrees' : 'not-compared';
  const faultState = firstNonfinite(call) ? 'nonfinite' : fault && 'wrong';
  return {
    ...{ call: call.id, site: call.site.id, step: call.step, samples, heads, worst },
    dtype: call.tensors.q.dtype,
    backend: call.backend,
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
    const gradients = GRADIENT_ROLES.map((role) => call.tensors[role]);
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
