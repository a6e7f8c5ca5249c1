import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import pidtree from 'pidtree';

const GRACE_MS = 2000;

/** Ends a script and its workers. On POSIX it leads a process group of its own. */
export async function endProcessTree(pid: number): Promise<void> {
  if (process.platform === 'win32') {
    // By its whole path, since Windows would look in the working folder first.
    const taskkill = join(process.env.SystemRoot ?? 'C:\\Windows', 'System32', 'taskkill.exe');
    spawnSync(taskkill, ['/pid', String(pid), '/t', '/f'], { windowsHide: true });
    return;
  }
  // A launcher such as torchrun puts its workers in groups of their own, and may die before them.
  const targets = [-pid, ...(await pidtree(pid).catch(() => []))];
  let alive = targets.filter((target) => signal(target, 'SIGTERM'));
  for (let waited = 0; alive.length > 0 && waited < GRACE_MS; waited += 50) {
    await delay(50);
    alive = alive.filter((target) => signal(target, 0));
  }
  for (const target of alive) signal(target, 'SIGKILL');
}

/** A negative target is a whole group. */
function signal(target: number, name: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(target, name);
  } catch {
    return false;
  }
}
