/** `attnscope replay`: a file of tensors in, a report and perhaps a file of gradients out. */
import { statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { diagnoseTensors, summaryOf } from '../analysis/diagnose-tensors';
import type { CheckOptions } from '../analysis/replay/check-calls';
import { replayWholeCall, type Tensors } from '../analysis/replay/whole-call';
import { type Capture, CaptureError } from '../capture/capture';
import { someOf } from '../capture/named-tensors';
import { writeFloat32 } from '../capture/safetensors-writer';
import { readTensorFile } from '../capture/tensor-file';
import { CheckProblem, usage } from '../common/problems';
import { messageOf } from '../model/format';
import type { Diagnosis, ReplayRequest, TensorFile } from '../protocol/engine-messages';
import type { Replayer } from './gpu/replayer';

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
  options: CheckOptions & { kernels: Replayer },
): Promise<Diagnosis> {
  const {
    save,
    maskGradient: wantsMaskGradient = false,
    gpu,
    backend,
    location,
    isAsCalled,
    notes: given = [],
    ...source
  } = request;
  const { capture, unused } = openTensorFile(source);
  const [call] = capture.calls;
  call.site.location = location;
  call.isAsCalled = isAsCalled;
  if (wantsMaskGradient && (call.tensors.mask?.dtype ?? 'bool') === 'bool') {
    throw usage(
      'Only an additive mask has a gradient, and the file has no "mask" of floats.',
      'Leave that option out.',
    );
  }
  if (save !== undefined) requireDestination(save, capture.path);

  await options.kernels.prepare();
  const whole = await replayWholeCall(call, capture.source, { ...options, wantsMaskGradient });
  if (save !== undefined) saveTo(save, whole.tensors);
  const notes = unused.length > 0 ? [`The replay did not use ${someOf(unused)}.`] : [];
  const { report, overview } = await diagnoseTensors(capture, whole, {
    ...options,
    gpu,
    backend,
    notes: [...given, ...notes],
  });
  const replayed = { file: capture.path, ...summaryOf(call, whole), saved: save && resolve(save) };
  return {
    report: { version: 1, engine: options.kernels.info, ...report, replayMs: whole.ms, replayed },
    overview,
    source: { ...source, file: capture.path },
  };
}

function requireDestination(save: string, input: string): void {
  // Windows' file ids do not fit a double.
  const [existing, folder] = [save, dirname(resolve(save))].map((path) =>
    statSync(path, { throwIfNoEntry: false, bigint: true }),
  );
  const { dev, ino } = statSync(input, { bigint: true });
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
