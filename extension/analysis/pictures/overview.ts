/** What the panel needs before it asks for a head: the kept calls and their layouts. */
import type { Capture } from '../../capture/capture';
import { lastOf } from '../../common/layouts';
import { BACKENDS } from '../../model/backend-choice';
import { formatNumber } from '../../model/format';
import type { KeptCall, Overview } from '../../protocol/heatmap';
import type { Finding, Spot } from '../../protocol/report';
import { gridOf } from '../read/call-reader';
import { mapsOf } from '../read/head-health';
import type { CallCheck } from '../replay/check-calls';
import { firstNonfinite } from '../replay/fault';
import { isWrong, type SinkGradient } from '../replay/sink-gradient';
import type { Judgement } from '../report/findings';
import { summaryOf } from './layouts';

export function overviewOf(
  capture: Capture,
  checks: CallCheck[],
  { focus, findings }: Judgement,
): Pick<Overview, 'calls' | 'focus' | 'maps' | 'layouts' | 'siteTensors'> {
  return {
    calls: checks.map((check) => keptCall(check, findings)),
    focus,
    maps: mapsOf(capture).map((sites) => sites.map(({ id }) => id)),
    layouts: capture.layouts.map(summaryOf),
    siteTensors: siteTensorsOf(capture),
  };
}

/** A layout has the script's own axis order, and a call only the probe's. */
function siteTensorsOf({ sites, calls, layouts }: Capture): Overview['siteTensors'] {
  const latest = sites.map((): Overview['siteTensors'][number] => ({ step: 0, tensors: [] }));
  for (const { site, step, tensors } of calls.filter(({ cut }) => !cut)) {
    const given = (['q', 'k', 'v', 'mask', 'out', 'gradOut'] as const).flatMap((name) => {
      const facts = tensors[name];
      return facts ? { name, dtype: facts.dtype, shape: facts.shape, strides: facts.strides } : [];
    });
    latest[site.id] = { step, tensors: given };
  }
  for (const { site, step, tensors } of layouts) {
    const traced = tensors.map((tensor) => {
      const { dtype, shape, strides, packing } = lastOf(tensor);
      return { name: tensor.name, dtype, shape, strides, items: packing?.starts.length };
    });
    latest[site.id] = { step, tensors: traced };
  }
  return latest;
}

/** A finding counts samples and heads as the script does, and a cut call from its own first. */
function spotIn({ call, fault }: CallCheck, finding: Finding | undefined): Spot | undefined {
  const { sample = 0, head = 0, row, tensor } = finding?.evidence ?? {};
  const { sample: firstSample = 0, head: firstHead = 0 } = call.cut ?? {};
  if (row !== undefined && tensor)
    return { sample: sample - firstSample, head: head - firstHead, row, tensor };
  const own = firstNonfinite(call) ?? fault;
  return own && { sample: own.sample, head: own.head, row: own.row, tensor: own.role };
}

function sinkCaption(gradient: SinkGradient): [head: number, caption: string] {
  const { head, measured, replayed } = gradient;
  const given =
    measured === undefined ? 'no gradient' : `a gradient of ${formatNumber(measured, 3)}`;
  const verdict = isWrong(gradient) ? `and should get ${formatNumber(replayed, 3)}` : 'as replayed';
  return [head, `The sink of head ${head} gets ${given}, ${verdict}.`];
}

function keptCall(check: CallCheck, findings: Finding[]): KeptCall {
  const { call, compared, fault, worst, errorByHead } = check;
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
  const { sample = worst.sample, head = worst.head } =
    shown && !faultState && !call.cut ? shown.evidence : {};
  return {
    call: call.id,
    site: call.site.id,
    step: call.step,
    samples,
    heads,
    queries,
    keys,
    worst: { sample, head, role: worst.role },
    ...(call.cut && { cutAt: { sample: call.cut.sample, head: call.cut.head } }),
    hasBackward: Boolean(call.stored.gradOut),
    hasOutput: Boolean(call.stored.out),
    errorByHead: Array.from({ length: heads }, (_, each) => errorByHead.get(each) ?? null),
    ...(check.sinkGradients?.length && {
      sinkCaptions: Object.fromEntries(check.sinkGradients.map(sinkCaption)),
    }),
    spot: spotIn(check, shown),
    dtype: call.tensors.q.dtype,
    backend: BACKENDS.find((backend) => backend === forecast?.predicted?.backend) ?? ran,
    state: faultState ?? finiteState,
  };
}
