/** Tries each part that a check depends on. */
import type { Head } from '../../kernels/attention';
import { replayReference } from '../../kernels/reference';
import { formatNumber } from '../model/format';
import { difference, normOf } from '../model/matrix';
import type { DoctorCheck, DoctorReport } from '../protocol/engine-messages';
import { describeEngine } from '../text/summary';
import { COULD_NOT_START, whatDawnNeeds } from './gpu/dawn-needs';
import type { Replayer } from './gpu/replayer';
import { outputOf } from './output-of';
import { refuseBatchFile } from './script/program';
import { NO_PYTHON } from './script/python';

const IMPORT_TIMEOUT_MS = 120_000;
const REPLAY_TOLERANCE = 1e-5;

export async function runDoctor(
  python: string | undefined,
  replayer: Replayer,
  env: NodeJS.ProcessEnv,
): Promise<DoctorReport> {
  const node: DoctorCheck = {
    name: 'node',
    status: 'ok',
    detail: `${process.version} at ${process.execPath}`,
  };
  const checks = [node, ...(await checkPython(python, env)), await checkReplay(replayer)];
  return { engine: replayer.info, checks };
}

async function checkPython(
  python: string | undefined,
  env: NodeJS.ProcessEnv,
): Promise<DoctorCheck[]> {
  const { message, nextStep } = NO_PYTHON;
  if (!python) return [{ name: 'python', status: 'failed', detail: message, nextStep }];
  refuseBatchFile(python);
  const ask = (code: string): Promise<string | undefined> =>
    outputOf(python, ['-c', code], { env, timeout: IMPORT_TIMEOUT_MS });
  const version = await ask(
    'import sys; assert sys.version_info >= (3, 9); print(sys.version.split()[0])',
  );
  if (!version) {
    const detail = `${python} does not run as Python 3.9 or newer.`;
    return [{ name: 'python', status: 'failed', detail, nextStep }];
  }
  const torch = await ask(
    'import torch; assert torch.__version__ >= (2, 5); print(torch.__version__, "with" if torch.cuda.is_available() else "without", "CUDA")',
  );
  return [
    { name: 'python', status: 'ok', detail: `${version} at ${python}` },
    torch
      ? { name: 'torch', status: 'ok', detail: torch }
      : {
          name: 'torch',
          status: 'failed',
          detail: `${python} cannot import PyTorch 2.5 or newer.`,
          nextStep: 'Choose the interpreter that you train with, or install torch in this one.',
        },
  ];
}

async function checkReplay(replayer: Replayer): Promise<DoctorCheck> {
  const [length, dim] = [70, 16];
  const wave = (phase: number): Float32Array =>
    Float32Array.from({ length: length * dim }, (_, i) => Math.sin(phase * i * i));
  const head: Head = {
    queries: length,
    keys: length,
    headDim: dim,
    valueDim: dim,
    scale: 0.25,
    causal: true,
    q: wave(1),
    k: wave(2),
    v: wave(3),
    gradOut: wave(4),
  };
  const [replayed, exact] = [
    (await replayer.replay([head]))[0].gradients,
    replayReference(head).gradients,
  ];
  const error = Math.max(
    ...(['dq', 'dk', 'dv'] as const).map((role) =>
      replayed && exact
        ? normOf(difference(replayed[role], exact[role])) / normOf(exact[role])
        : NaN,
    ),
  );
  const detail = describeEngine(replayer.info);
  if (replayer.info.kind === 'cpu') {
    const { reason } = replayer.info;
    const needs = reason.startsWith(COULD_NOT_START) ? ` ${whatDawnNeeds(reason)}` : '';
    const nextStep = `Checks work, but compare fewer heads of a large call.${needs}`;
    return { name: 'replay', status: 'warning', detail, nextStep };
  }
  const measured = `${detail}; test gradients within ${formatNumber(error)} of float64`;
  if (error < REPLAY_TOLERANCE) return { name: 'replay', status: 'ok', detail: measured };
  return {
    name: 'replay',
    status: 'failed',
    detail: measured,
    nextStep: 'Update the driver, or set ATTNSCOPE_ENGINE=cpu.',
  };
}
