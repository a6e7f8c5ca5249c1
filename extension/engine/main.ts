/** The engine process: owns the GPU device and the script, and answers its one client. */
import { writeSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { inspect } from 'node:util';
import { diagnose } from '../analysis/diagnose';
import { backendReportOf } from '../analysis/layouts/backend-report';
import { layoutPictureOf } from '../analysis/layouts/picture';
import { matrixPictureOf, rebuiltPictureOf } from '../analysis/matrix-picture';
import { pictureOf } from '../analysis/picture';
import { isReplayable } from '../analysis/specimen';
import type { SurveyOptions } from '../analysis/survey';
import { type Capture, CaptureError, widthOf } from '../capture/capture';
import { readCapture } from '../capture/folder';
import { messageOf } from '../model/format';
import {
  type CheckRequest,
  type Diagnosis,
  type EngineMethods,
  type Forecast,
  type FromEngine,
  type Method,
  SCRIPT_STDERR,
  type Source,
  type ToEngine,
} from '../protocol/engine-messages';
import { CheckProblem, type Problem } from '../protocol/report';
import { openDevice } from './device';
import { runDoctor } from './doctor';
import { LiveReports } from './live';
import { endProcessTree } from './process-tree';
import { openTensorFile, replayFile } from './replay';
import { Replayer } from './replayer';
import { runScript } from './script';
import { findSources } from './sources';
import { workgroupReportOf } from './workgroups';

const REPLAY_BUDGET_MS = 30_000;
/** The training has the same GPU. */
const INTERIM_BUDGET_MS = 2000;

const dist = dirname(fileURLToPath(import.meta.url));
// Copied before a fallback driver is written into the environment, which the script must not see.
const scriptEnv = {
  ...process.env,
  ELECTRON_RUN_AS_NODE: undefined,
  ATTNSCOPE_FIRST_PROCESS: undefined,
};
const device = openDevice(dist);
const replayer = device.then((opened) => new Replayer(opened));
let runningScript: number | undefined;
let halting: AbortController | undefined;
let shown: { key: string; capture: Capture } | undefined;

function send(message: FromEngine): void {
  if (message.type === 'script-started') runningScript = message.pid;
  if (message.type === 'script-ended') runningScript = undefined;
  if (process.connected) process.send?.(message);
}

async function surveyOptions(isInterim = false): Promise<SurveyOptions & { kernels: Replayer }> {
  return {
    kernels: await replayer,
    now: () => performance.now(),
    budgetMs: isInterim ? INTERIM_BUDGET_MS : REPLAY_BUDGET_MS,
    onProgress: (done, total) => {
      if (!isInterim) send({ type: 'progress', progress: { phase: 'replaying', done, total } });
    },
  };
}

async function diagnoseCapture(
  capture: Capture,
  { gpu, backend }: Forecast,
  isInterim = false,
): Promise<Diagnosis> {
  const options = await surveyOptions(isInterim);
  const { kernels } = options;
  // Compiling is not to use up the budget.
  for (const call of capture.calls.filter(isReplayable))
    await kernels.prepare(widthOf(call.tensors));
  const { report, overview } = await diagnose(capture, { ...options, gpu, backend });
  const source = { capture: capture.path };
  // Read again while it grows, a capture would number its calls otherwise.
  shown = { key: JSON.stringify(source), capture };
  return { report: { version: 1, engine: kernels.info, ...report }, overview, source };
}

async function check(request: CheckRequest): Promise<Diagnosis> {
  // The narrowest pipelines serve most models, so they do not wait for a first call.
  compileFor(1);
  const live = new LiveReports((capture) => diagnoseCapture(capture, request, true), send);
  halting = new AbortController();
  const { folder, ending } = await runScript(request, {
    ...{ probeFolder: join(dist, 'probe'), env: scriptEnv, send, halted: halting.signal },
    onPoll: (follower) => {
      for (const width of follower.widths) compileFor(width);
      if (request.watch) live.poll(follower);
    },
  });
  await live.end();
  const capture = readCapture(folder);
  // A full disk may have kept it out of the manifest.
  Object.assign(capture.manifest, ending);
  return diagnoseCapture(capture, request);
}

function captureOf(source: Source): Capture {
  const key = JSON.stringify(source);
  if (shown?.key !== key) {
    shown = {
      key,
      capture: 'file' in source ? openTensorFile(source).capture : readCapture(source.capture),
    };
  }
  return shown.capture;
}

function compileFor(width: number): void {
  void replayer.then((kernels) => kernels.prepare(width));
}

async function answer(request: ToEngine): Promise<EngineMethods[Method]['result']> {
  switch (request.method) {
    case 'check':
      return check(request.params);
    case 'halt':
      halting?.abort();
      return null;
    case 'report': {
      const capture = readCapture(resolve(request.params.capture));
      findSources(capture, request.params.roots);
      return diagnoseCapture(capture, request.params);
    }
    case 'replay':
      return replayFile(request.params, await surveyOptions());
    case 'gradients':
      return pictureOf(captureOf(request.params.source), request.params, await replayer);
    case 'matrix':
      return matrixPictureOf(captureOf(request.params.source), request.params, await replayer);
    case 'rebuilt':
      return rebuiltPictureOf(captureOf(request.params.source), request.params, await replayer);
    case 'layout':
      return layoutPictureOf(captureOf(request.params.source), request.params.layout);
    case 'backends':
      return backendReportOf(readCapture(resolve(request.params.capture)), request.params);
    case 'workgroups':
      return workgroupReportOf(await device);
    case 'doctor':
      return runDoctor(request.params.python, await replayer, scriptEnv);
  }
}

function problemFrom(error: unknown): Problem {
  if (error instanceof CheckProblem) return error.problem;
  if (error instanceof CaptureError) {
    const nextStep =
      'Give the whole, unedited folder that a check wrote, or check the script again.';
    return { code: 'bad-capture', message: error.message, nextStep };
  }
  writeSync(SCRIPT_STDERR, `${inspect(error)}\n`);
  return {
    code: 'engine-stopped',
    message: `The engine failed: ${messageOf(error)}.`,
    nextStep: 'Please report this, with the trace in the output.',
  };
}

process.on('message', (request: ToEngine) => {
  const { id } = request;
  answer(request).then(
    (result) => {
      send({ type: 'result', id, result });
    },
    (error: unknown) => {
      send({ type: 'problem', id, problem: problemFrom(error) });
    },
  );
});

// Windows sends Ctrl+C to the whole console. It is for the client, which ends things in order.
if (process.platform === 'win32') process.on('SIGINT', () => undefined);

// The client is gone, and nobody else would stop the script. Dawn keeps the event loop alive.
process.on('disconnect', () => {
  void (runningScript === undefined ? Promise.resolve() : endProcessTree(runningScript)).then(() =>
    process.exit(0),
  );
});
