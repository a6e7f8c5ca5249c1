/** Runs the user's script, unchanged, with the probe on its PYTHONPATH. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { statSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';
import which from 'which';
import { writeManifest } from '../capture/folder';
import { type CheckRequest, type FromEngine, SCRIPT_STDERR } from '../protocol/engine-messages';
import { CheckProblem } from '../protocol/report';
import { CaptureFollower } from './follow';
import { endProcessTree } from './process-tree';
import { createCaptureFolder } from './store';

const POLL_MS = 200;
/** How long a script that the probe has stopped may take over its `finally` blocks and threads. */
const EXIT_GRACE_MS = 15_000;

export interface ScriptHost {
  probeFolder: string;
  env: NodeJS.ProcessEnv;
  send: (message: FromEngine) => void;
  /** Told the widths of the script's heads while it runs. */
  onWidth: (width: number) => void;
}

/** Resolves to the capture's folder, however the script ends. */
export async function runScript(
  request: CheckRequest,
  { probeFolder, env, send, onWidth }: ScriptHost,
): Promise<string> {
  const { cwd, steps } = request;
  const command = commandOf(request);
  const capture = createCaptureFolder(request.destination);
  writeManifest(capture, { command, cwd });
  const child = spawn(command[0], command.slice(1), {
    cwd,
    stdio: ['inherit', 'inherit', SCRIPT_STDERR],
    detached: process.platform !== 'win32',
    env: {
      ...env,
      PYTHONPATH: [probeFolder, env.PYTHONPATH].filter(Boolean).join(delimiter),
      PYTHONUNBUFFERED: '1',
      ATTNSCOPE_CAPTURE: capture,
      ATTNSCOPE_STEPS: String(steps ?? ''),
      ATTNSCOPE_FOR_GPU: request.gpu ? '1' : '',
    },
  });
  const exited = once(child, 'exit') as Promise<[number | null, string | null]>;
  const { pid } = child;
  if (pid === undefined) {
    await exited.catch(() => undefined);
    throw cannotRun(command[0]);
  }
  send({ type: 'script-started', pid, capture });

  const follower = new CaptureFollower(capture);
  let overdue: NodeJS.Timeout | undefined;
  const polling = setInterval(() => {
    follower.poll();
    for (const width of follower.widths) onWidth(width);
    send({
      type: 'progress',
      progress: { phase: 'running', steps: follower.steps, calls: follower.calls },
    });
    if (follower.stopped) overdue ??= setTimeout(() => void endProcessTree(pid), EXIT_GRACE_MS);
  }, POLL_MS);
  const [code, signal] = await exited;
  clearInterval(polling);
  clearTimeout(overdue);
  follower.poll();
  // Workers of a script that ended by itself are its own business: one may be uploading its logs.
  if (follower.stopped) await endProcessTree(pid);
  send({ type: 'script-ended' });
  writeManifest(capture, { command, cwd, exit: { code, signal } });
  return capture;
}

function commandOf({ target, cwd }: CheckRequest): string[] {
  const command =
    'command' in target ? target.command : [target.python, target.script, ...target.args];
  if (!which.sync(command[0], { nothrow: true })) throw cannotRun(command[0]);
  if (
    'script' in target &&
    !statSync(resolve(cwd, target.script), { throwIfNoEntry: false })?.isFile()
  ) {
    throw new CheckProblem({
      code: 'no-script',
      message: `There is no script at ${resolve(cwd, target.script)}.`,
      nextStep: 'Give the path of the Python file that starts training.',
    });
  }
  return command;
}

function cannotRun(program: string): CheckProblem {
  return new CheckProblem({
    code: 'no-python',
    message: `${program} was not found, or is not a program.`,
    nextStep: 'Choose the Python interpreter that you train with.',
  });
}
