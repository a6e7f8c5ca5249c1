import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { TOOLS } from './run';

/**
 * Starts a program beside this one, and returns what waits for it and prints its output. That goes
 * through a file, since a pipe would fill while this process is blocked.
 */
export function alongside(
  program: string,
  args: string[],
  env: NodeJS.ProcessEnv,
): () => Promise<void> {
  mkdirSync(TOOLS, { recursive: true });
  const log = join(TOOLS, 'alongside.log');
  const output = openSync(log, 'w');
  const hasGroup = process.platform !== 'win32';
  const child = spawn(program, args, {
    env,
    stdio: ['ignore', output, output],
    detached: hasGroup,
  });
  const ended = once(child, 'exit') as Promise<[number | null]>;
  process.on('SIGINT', () => process.exit(130));
  process.on('exit', () => {
    if (child.pid && child.exitCode === null) process.kill(hasGroup ? -child.pid : child.pid);
  });
  return async () => {
    const [status] = await ended;
    await new Promise((written) => process.stdout.write(readFileSync(log), written));
    if (status !== 0) process.exit(status ?? 1);
  };
}
