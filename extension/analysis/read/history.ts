/** A site's largest score and gradient norm by step, from logged calls and from what `watch` noted. */
import type { Call, Capture, Site } from '../../capture/capture';
import type { StepPoint } from '../../protocol/heatmap';
import { callsBySite } from './places';

type SeriesName = 'largestScore' | 'gradientNorm';

/** By site. */
export function historiesOf(capture: Capture): StepPoint[][] {
  return callsBySite(capture).map((calls, id) => historyOf(capture.sites[id], calls));
}

/** A step with several calls at one site shows their largest. */
function historyOf({ watched }: Site, calls: Call[]): StepPoint[] {
  const points = new Map<number, StepPoint>();
  const add = (step: number, series: SeriesName, value: number | null): void => {
    const point = points.get(step) ?? { step };
    const before = point[series];
    point[series] = before === null || value === null ? null : Math.max(before ?? 0, value);
    points.set(step, point);
  };
  for (const [step, value] of watched?.scores ?? []) add(step, 'largestScore', value);
  for (const [step, value] of watched?.gradients ?? []) add(step, 'gradientNorm', value);
  for (const call of calls) {
    if (call.tensors.out) add(call.step, 'largestScore', call.scores?.largest ?? null);
    const gradients = [call.tensors.dq, call.tensors.dk, call.tensors.dv];
    if (!call.backward || call.raised || !gradients.some(Boolean)) continue;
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
