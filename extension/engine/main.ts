/** The engine process: owns the GPU device and the script, and answers its one client. */
import { writeSync } from 'node:fs';
import { inspect } from 'node:util';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { diagnose } from '../analysis/diagnose';
import { pictureOf } from '../analysis/picture';
import { type Capture, CaptureError } from '../capture/capture';
import { readCapture } from '../capture/folder';
import { messageOf } from '../model/format';
import {
  type Diagnosis,
  type EngineMethods,
  type FromEngine,
  type Method,
  SCRIPT_STDERR,
  type ToEngine,
} from '../protocol/engine-messages';
import { CheckProblem, type Problem } from '../protocol/report';
import { openDevice } from './device';
import { runDoctor } from './doctor';
import { endProcessTree } from './process-tree';
import { Replayer } from './replayer';
import { runScript } from './script';

const REPLAY_BUDGET_MS = 30_000;

const dist = dirname(fileURLToPath(import.meta.url));
// Copied before a fallback driver is written into the environment, which the script must not see.
const scriptEnv = {
  ...process.env,
  ELECTRON_RUN_AS_NODE: undefined,
  ATTNSCOPE_FIRST_PROCESS: undefined,
};
const replayer = openDevice(dist).then((opened) => new Replayer(opened));
let runningScript: number | undefined;
let openCapture: Capture | undefined;

function send(message: FromEngine): void {
  if (message.type === 'script-started') runningScript = message.pid;
  if (message.type === 'script-ended') runningScript = undefined;
  if (process.connected) process.send?.(message);
}

async function diagnoseFolder(path: string): Promise<Diagnosis> {
  const kernels = await replayer;
  const capture = (openCapture = readCapture(resolve(path)));
  // Compiling is not to use up the budget, nor to delay a report that has nothing to replay.
  if (capture.calls.length > 0) await kernels.compiled;
  const { report, overview } = await diagnose(capture, {
    kernels,
    now: () => performance.now(),
    budgetMs: REPLAY_BUDGET_MS,
    onProgress: (done, total) => {
      send({ type: 'progress', progress: { phase: 'replaying', done, total } });
    },
  });
  return { report: { version: 1, engine: kernels.info, ...report }, overview };
}

async function answer(request: ToEngine): Promise<EngineMethods[Method]['result']> {
  switch (request.method) {
    case 'check':
      return diagnoseFolder(
        await runScript(request.params, { probeFolder: join(dist, 'probe'), env: scriptEnv, send }),
      );
    case 'report':
      return diagnoseFolder(request.params.capture);
    case 'head': {
      const { capture, ...head } = request.params;
      if (openCapture?.path !== capture) openCapture = readCapture(capture);
      return pictureOf(openCapture, head, await replayer);
    }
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

// The client is gone, and nobody else would stop the script. Dawn keeps the event loop alive.
process.on('disconnect', () => {
  void (runningScript === undefined ? Promise.resolve() : endProcessTree(runningScript)).then(() =>
    process.exit(0),
  );
});
