import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import pidtree from 'pidtree';
import { attempt } from '../attempt';

const GRACE_MS = 2000;

/**
 * Ends a script and its workers. On POSIX it leads a process group of its own. `orphans` are those
 * that can no longer be found through it.
 */
export async function endProcessTree(pid: number, orphans: number[] = []): Promise<void> {
  if (process.platform === 'win32') {
    // By its whole path, since Windows would look in the working folder first.
    const taskkill = join(process.env.SystemRoot ?? 'C:\\Windows', 'System32', 'taskkill.exe');
    spawnSync(taskkill, ['/pid', String(pid), '/t', '/f'], { windowsHide: true });
    return;
  }
  // A launcher such as torchrun puts its workers in groups of their own, and may die before them.
  const targets = [-pid, ...orphans, ...(await descendantsOf(pid))];
  let alive = targets.filter((target) => signal(target, 'SIGTERM'));
  for (let waited = 0; alive.length > 0 && waited < GRACE_MS; waited += 50) {
    await delay(50);
    alive = alive.filter((target) => signal(target, 0));
  }
  for (const target of alive) signal(target, 'SIGKILL');
}

export async function descendantsOf(pid: number): Promise<number[]> {
  return process.platform === 'win32' ? [] : pidtree(pid).catch(() => []);
}

/** A container may have nothing that reaps an orphan, which then stays a zombie. */
export function isRunning(pid: number): boolean {
  const status = attempt(() => readFileSync(`/proc/${pid}/stat`, 'utf8')) ?? '';
  return signal(pid, 0) && !status.includes(') Z ');
}

/** As `isRunning`, for any process of a group. */
export function isGroupRunning(group: number): boolean {
  if (process.platform === 'win32' || !signal(-group, 0)) return false;
  if (process.platform !== 'linux') return true;
  const member = new RegExp(`\\) [^Z] \\d+ ${group} `);
  return (attempt(() => readdirSync('/proc')) ?? []).some((pid) =>
    member.test(attempt(() => readFileSync(`/proc/${pid}/stat`, 'utf8')) ?? ''),
  );
}

/** A negative target is a whole group. */
export function signal(target: number, name: NodeJS.Signals | 0): boolean {
  return attempt(() => process.kill(target, name)) ?? false;
}
