/** `attnscope replay`: a file of tensors in, a report and perhaps a file of gradients out. */
import { statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { outOfRange } from '../analysis/causes/out-of-range';
import { diagnose } from '../analysis/diagnose';
import type { SurveyOptions } from '../analysis/survey';
import { replayWholeCall, type Tensors } from '../analysis/whole-call';
import { type Call, type Capture, CaptureError, widthOf } from '../capture/capture';
import { someOf } from '../capture/named-tensors';
import { writeFloat32 } from '../capture/safetensors-writer';
import { readTensorFile } from '../capture/tensor-file';
import { counted, formatNumber, formatShape, messageOf } from '../model/format';
import { normOf } from '../model/matrix';
import type { Diagnosis, ReplayRequest, TensorFile } from '../protocol/engine-messages';
import { CheckProblem, usage } from '../protocol/report';
import type { Replayer } from './replayer';

export function openTensorFile(source: TensorFile): { capture: Capture; unused: string[] } {
  try {
    return readTensorFile(resolve(source.file), source);
  } catch (error) {
    if (!(error instanceof CaptureError)) throw error;
    throw new CheckProblem({
      code: 'bad-tensors',
      message: error.message,
      nextStep:
        'A replay reads q, k, v, grad_out and optionally mask from a whole safetensors file.',
    });
  }
}

export async function replayFile(
  request: ReplayRequest,
  options: SurveyOptions & { kernels: Replayer },
): Promise<Diagnosis> {
  const { save, maskGradient: wantsMaskGradient = false, gpu, backend, ...source } = request;
  const { capture, unused } = openTensorFile(source);
  const [call] = capture.calls;
  if (wantsMaskGradient && (call.tensors.mask?.dtype ?? 'bool') === 'bool') {
    throw usage(
      'Only an additive mask has a gradient, and the file has no "mask" of floats.',
      'Leave that option out.',
    );
  }
  if (save !== undefined) requireDestination(save, capture.path);

  await options.kernels.prepare(widthOf(call.tensors));
  const whole = await replayWholeCall(call, capture.source, { ...options, wantsMaskGradient });
  if (save !== undefined) saveTo(save, whole.tensors);
  call.scores = whole.scores;
  call.backward = { step: 0, time: 0, maskedRowsIn: whole.maskedRowsIn };

  const { report, overview } = await diagnose(capture, { ...options, gpu, backend });
  const [site] = report.coverage.sites;
  // Of the reasons to skip, only a missing prediction applies where there are no results to compare.
  site.skipped = report.coverage.predictionIncomplete ? site.skipped.slice(-1) : [];
  report.coverage.notes.push(...site.skipped.map((reason) => `Here ${reason}.`));
  const overflow = report.findings.every(({ predicted }) => predicted) && outOfRange(call, whole);
  if (overflow) Object.assign(report, { verdict: 'faulty', findings: [overflow] });
  if (unused.length > 0) report.coverage.notes.push(`The replay did not use ${someOf(unused)}.`);
  const norms = Object.entries(whole.tensors).map(
    ([name, { values }]) => [name, inJson(normOf(values))] as const,
  );
  const replayed = {
    file: capture.path,
    description: describe(call),
    largestScore: inJson(whole.scores.largest),
    emptyRows: whole.emptyRows,
    norms: Object.fromEntries(norms),
    saved: save && resolve(save),
  };
  return {
    report: {
      version: 1,
      engine: options.kernels.info,
      ...report,
      capture: null,
      replayMs: whole.ms,
      replayed,
    },
    overview: { ...overview, history: [] },
    source: { ...source, file: capture.path },
  };
}

function requireDestination(save: string, input: string): void {
  const [existing, folder] = [save, dirname(resolve(save))].map((path) =>
    statSync(path, { throwIfNoEntry: false }),
  );
  const { dev, ino } = statSync(input);
  if (existing?.dev === dev && existing.ino === ino) {
    throw usage(
      `Saving to ${save} would overwrite the tensors that are being replayed.`,
      'Choose another file.',
    );
  }
  if (!save || existing?.isFile() === false || !folder?.isDirectory()) {
    throw usage(`The results cannot go in "${save}".`, 'Name a file in a folder that exists.');
  }
}

function saveTo(path: string, tensors: Tensors): void {
  try {
    writeFloat32(path, tensors);
  } catch (error) {
    throw usage(
      `The results cannot go in "${path}": ${messageOf(error)}.`,
      'Name a file that you can write to.',
    );
  }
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
