/** The engine process: passes its one client's requests to methods.ts, and ends with that client. */
import { writeSync } from 'node:fs';
import { constants } from 'node:os';
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { inspect } from 'node:util';
import { CaptureError } from '../capture/capture';
import { SCRIPT_STDERR } from '../common/constants';
import { CheckProblem } from '../common/problems';
import { messageOf } from '../model/format';
import type { EngineMethods, FromEngine, Method, ToEngine } from '../protocol/engine-messages';
import type { Problem } from '../protocol/report';
import { createMethods } from './methods';

const methods = createMethods(dirname(fileURLToPath(import.meta.url)), send);
let hasRealWrites = false;

function send(message: FromEngine): void {
  if (message.type === 'script-started') hasRealWrites = message.hasRealWrites;
  if (message.type === 'script-ended') hasRealWrites = false;
  // With no callback, a write to a client that has just died would throw before the script is ended.
  if (process.connected) process.send?.(message, () => undefined);
}

async function answer<M extends Method>(
  method: M,
  params: EngineMethods[M]['params'],
): Promise<EngineMethods[M]['result']> {
  return methods[method](params);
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

process.on('message', ({ id, method, params }: ToEngine) => {
  answer(method, params).then(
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

// A scheduler signals every process of a job. The script has its own, and may be saving.
for (const signal of ['SIGTERM', 'SIGHUP'] as const) {
  process.on(signal, () => {
    if (!hasRealWrites) process.exit(128 + constants.signals[signal]);
  });
}

// The client is gone, and nobody else would stop the script. Dawn keeps the event loop alive.
process.on('disconnect', () => {
  void answer('halt', { how: hasRealWrites ? 'SIGINT' : 'kill' }).finally(() => process.exit(0));
});
