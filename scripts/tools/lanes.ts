import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { announce } from './run';

/** One more than CI has cores, since a part often waits: for a page, a download or a process. */
const LANES = 3;
const HAS_GROUPS = process.platform !== 'win32';

/**
 * Runs Node once for each job, a few at a time and in the order given. A job's output is printed
 * whole when it ends. The first failure ends the other jobs, and this process.
 */
export async function inLanes(jobs: [name: string, args: string[]][]): Promise<void> {
  const running = new Set<ChildProcess>();
  process.on('SIGINT', () => process.exit(130));
  process.on('SIGTERM', () => process.exit(143));
  process.on('exit', () => {
    for (const { pid } of running) if (pid) process.kill(HAS_GROUPS ? -pid : pid);
  });
  const waiting = jobs.values();
  const lane = async (): Promise<void> => {
    for (const [name, args] of waiting) {
      announce(`Started ${name}`);
      const startedAt = performance.now();
      const child = spawn(process.execPath, args, {
        stdio: ['ignore', 'pipe', 'pipe'],
        detached: HAS_GROUPS,
      });
      running.add(child);
      const output: Buffer[] = [];
      for (const stream of [child.stdout, child.stderr])
        stream.on('data', (chunk: Buffer) => output.push(chunk));
      child.on('exit', () => running.delete(child));
      const [status] = (await once(child, 'close')) as [number | null];
      const seconds = Math.round((performance.now() - startedAt) / 1000);
      const ending = `\n== ${name} ${status === 0 ? 'passed' : 'failed'} in ${seconds} s\n`;
      await new Promise((written) =>
        process.stdout.write(String(Buffer.concat(output)) + ending, written),
      );
      if (status !== 0) process.exit(status ?? 1);
    }
  };
  await Promise.all(Array.from({ length: LANES }, lane));
}
