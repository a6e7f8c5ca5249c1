/** Runs the user's script, unchanged, with the probe on its PYTHONPATH. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rmSync, statSync, writeFileSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { writeManifest } from '../../capture/folder';
import { COPIES_FILE } from '../../capture/names';
import type { Manifest } from '../../capture/schema';
import { SCRIPT_STDERR } from '../../common/constants';
import { CheckProblem, usage } from '../../common/problems';
import { isNotebook } from '../../model/cells';
import { messageOf } from '../../model/format';
import type { CheckRequest } from '../../protocol/check-request';
import type { EngineMethods, FromEngine } from '../../protocol/engine-messages';
import { attempt } from '../attempt';
import { createCaptureFolder } from '../store/folders';
import { tidySetAside } from '../store/set-aside-folder';
import { withChanges } from './environment';
import { CaptureFollower } from './follow';
import { protectedCommand } from './launcher';
import { isRunning } from './process-tree';
import { cannotRun, programFor } from './program';
import { RunningScript } from './running-script';

const POLL_MS = 200;
const WATCH_POLL_MS = 1000;
/** How long a checked script that the probe has stopped may take over its `finally` blocks. */
const EXIT_GRACE_MS = 15_000;
/** A rank may spend two minutes explaining a fault, after the others have stopped. */
const SLOWEST_RANK_MS = 130_000;

export interface ScriptHost {
  probeFolder: string;
  env: NodeJS.ProcessEnv;
  send: (message: FromEngine) => void;
  onPoll: (follower: CaptureFollower) => void;
  /** Receives the function that stops the script, as soon as the script runs. */
  onStart: (halt: Halt) => void;
}

export type Halt = (how: EngineMethods['halt']['params']['how']) => Promise<void>;

type Ending = Pick<Manifest, 'exit' | 'halted'>;

/** Resolves to the capture's folder, however the script ends. */
export async function runScript(
  request: CheckRequest,
  { probeFolder, send, onPoll, onStart, ...host }: ScriptHost,
): Promise<{ folder: string; ending: Ending }> {
  const { cwd } = request;
  const env = withChanges(host.env, request.env ?? {});
  const { program, command } = commandOf(request, env);
  const folder = createCaptureFolder(request.destination);
  try {
    writeManifest(folder, { command, cwd });
    if (request.copies) writeFileSync(join(folder, COPIES_FILE), JSON.stringify(request.copies));
  } catch (error) {
    throw usage(`The capture cannot go in ${folder}: ${messageOf(error)}.`, 'Make room there.');
  }
  const hasRealWrites = [request.watch, request.write].some(Boolean);
  const [file, ...args] =
    hasRealWrites || 'script' in request.target
      ? [program, ...command.slice(1)]
      : protectedCommand({ program, command, capture: folder, probeFolder, env, cwd });
  const child = spawn(file, args, {
    cwd,
    // With another model's outputs a script would print that it passes.
    stdio: request.comparison?.substitutes ? 'ignore' : ['inherit', 'inherit', SCRIPT_STDERR],
    detached: process.platform !== 'win32',
    windowsHide: true,
    env: {
      ...env,
      PYTHONPATH: [probeFolder, env.PYTHONPATH].filter(Boolean).join(delimiter),
      PYTHONUNBUFFERED: '1',
      ...probeSettings(request, folder),
    },
  });
  const exited = once(child, 'exit') as Promise<[number | null, string | null]>;
  const { pid } = child;
  if (pid === undefined) {
    await exited.catch(() => undefined);
    throw cannotRun(command[0]);
  }
  send({ type: 'script-started', pid, capture: folder, hasRealWrites });

  const script = new RunningScript(pid, folder);
  const follower = new CaptureFollower(folder);
  const asked = { toHalt: false };
  onStart(async (how) => {
    asked.toHalt = true;
    if (how === 'kill') return script.kill();
    follower.poll();
    script.isStopping ||= follower.stoppedPids.some(isRunning);
    return script.interrupt(how);
  });
  // A script whose writes are real may be saving, so it is never killed for being slow.
  const onOverdue = (): void => {
    if (!hasRealWrites) void script.kill();
    else if (!asked.toHalt) send({ type: 'script-stopping', isOverdue: true });
  };
  let overdue: NodeJS.Timeout | undefined;
  let stoppedAt: number | undefined;
  const polling = setInterval(
    () => {
      follower.poll();
      onPoll(follower);
      send({
        type: 'progress',
        progress: { phase: 'running', steps: follower.steps, calls: follower.calls },
      });
      if (!follower.stopped || overdue) return;
      stoppedAt ??= performance.now();
      if (follower.hasSlowerRanks && performance.now() - stoppedAt < SLOWEST_RANK_MS) return;
      overdue = setTimeout(onOverdue, EXIT_GRACE_MS);
      void script.noteDescendants();
      send({ type: 'script-stopping', isOverdue: false });
    },
    request.watch ? WATCH_POLL_MS : POLL_MS,
  );
  const [code, signal] = await exited;
  follower.poll();
  // Workers of a script that ended by itself, or whose writes are real, may still be saving.
  // Windows finds workers only through a living parent, and may have given its id away by now.
  const isDiscarded = follower.stopped && !hasRealWrites;
  if (isDiscarded && process.platform !== 'win32') void script.kill();
  await script.ended();
  clearInterval(polling);
  clearTimeout(overdue);
  if (!hasRealWrites && !(await script.hasWorkersLeft())) tidySetAside(folder);
  if (request.copies)
    attempt(() => {
      rmSync(join(folder, COPIES_FILE));
    });
  send({ type: 'script-ended' });
  const ending = { exit: { code, signal }, ...(asked.toHalt && { halted: true }) };
  try {
    writeManifest(folder, { command, cwd, ...ending });
  } catch {
    // On a full disk the first manifest stays, and the capture still opens.
  }
  return { folder, ending };
}

/** The environment variables that configure the probe. */
function probeSettings(request: CheckRequest, capture: string): Record<string, string> {
  const capability = request.gpu?.capability;
  return {
    ATTNSCOPE_CAPTURE: capture,
    ATTNSCOPE_WATCH: request.watch ? '1' : '',
    ATTNSCOPE_STEPS: String(request.steps ?? ''),
    ATTNSCOPE_COMPILE: request.compile ?? '',
    ATTNSCOPE_BUDGET: String(request.budget ?? ''),
    ATTNSCOPE_CPU: request.cpu ? '1' : '',
    ATTNSCOPE_CAPABILITY: capability ? (capability / 10).toFixed(1) : '',
    ATTNSCOPE_FOR_GPU: request.gpu || request.cpu ? '1' : '',
    ATTNSCOPE_STANDALONE: '',
    ATTNSCOPE_WRITE: request.write ? '1' : '',
    ATTNSCOPE_TOKENS: request.tokens ? '1' : '',
    ATTNSCOPE_TENSORBOARD: request.tensorboard ? resolve(request.cwd, request.tensorboard) : '',
    ATTNSCOPE_HEALTH_EVERY: String(request.healthEvery ?? ''),
    ATTNSCOPE_COMPARISON: request.comparison ? '1' : '',
    ATTNSCOPE_SUBSTITUTES: request.comparison?.substitutes ?? '',
  };
}

function runnerOf(script: string): string[] {
  return isNotebook(script) ? ['-m', 'attnscope.notebook'] : [];
}

function commandOf(
  { target, cwd }: CheckRequest,
  env: NodeJS.ProcessEnv,
): { program: string; command: string[] } {
  if (!statSync(cwd, { throwIfNoEntry: false })?.isDirectory())
    throw usage(`There is no folder at ${cwd} to run in.`, 'Correct the working folder.');
  const command =
    'command' in target
      ? target.command
      : [target.python, ...runnerOf(target.script), target.script, ...target.args];
  const program = programFor(command[0], cwd, env);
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
  return { program, command };
}
