/** The report on a file of tensors, where a replay stands in for the run. */
import type { Call, Capture } from '../capture/capture';
import { counted, formatNumber, formatShape } from '../model/format';
import { normOf } from '../model/matrix';
import type { PredictionTarget } from '../protocol/check-request';
import type { ReplaySummary } from '../protocol/report';
import { conclude, type Conclusion } from './diagnose';
import type { CheckOptions } from './replay/check-calls';
import type { WholeCall } from './replay/whole-call';
import { assess } from './report/assess';

export async function diagnoseTensors(
  file: Capture,
  whole: WholeCall,
  options: CheckOptions & PredictionTarget & { notes: string[] },
): Promise<Conclusion> {
  const { scores, maskedRowsIn } = whole;
  const call = { ...file.calls[0], scores, backward: { step: 0, time: 0, maskedRowsIn } };
  const assessment = await assess({ ...file, calls: [call] }, { ...options, replayedFile: whole });
  const gaps = [...assessment.prediction.gaps.values()].map((reason) => `Here ${reason}.`);
  return conclude({ ...assessment, notes: [...assessment.notes, ...gaps, ...options.notes] });
}

export function summaryOf(call: Call, whole: WholeCall): Omit<ReplaySummary, 'file' | 'saved'> {
  const norms = Object.entries(whole.tensors).map(
    ([name, { values }]) => [name, inJson(normOf(values))] as const,
  );
  return {
    description: describe(call),
    largestScore: inJson(whole.scores.largest),
    emptyRows: whole.emptyRows,
    norms: Object.fromEntries(norms),
  };
}

function inJson(value: number): number | string {
  return Number.isFinite(value) ? value : formatNumber(value);
}

function describe({
  tensors: { q, k, v, mask },
  scale,
  causal,
  dropout,
  variant = {},
}: Call): string {
  const { corner = 'top-left', window, softCap, alibiSlopes, packing, blocks } = variant;
  const side = (keys: number): string => (keys >= k.shape[2] + q.shape[2] ? 'all' : String(keys));
  const shapes = Object.entries({ q, k, v }).map(
    ([name, { shape }]) => `${name} ${formatShape(shape)}`,
  );
  return [
    `${q.dtype} ${shapes.join(', ')}`,
    `scale ${formatNumber(scale, 4)}`,
    mask && `${mask.dtype === 'bool' ? 'boolean' : 'additive'} mask ${formatShape(mask.shape)}`,
    causal && 'causal',
    window && `window of ${side(window.before)} before and ${side(window.after)} after`,
    alibiSlopes && 'ALiBi',
    (causal || Boolean(window ?? alibiSlopes)) && `diagonal from the ${corner}`,
    softCap && `soft cap ${softCap}`,
    packing && counted(packing.queryOffsets.length - 1, 'packed sequence'),
    blocks && `block mask of ${blocks.size}`,
    dropout && `dropout ${dropout}`,
  ]
    .filter(Boolean)
    .join('; ');
}
