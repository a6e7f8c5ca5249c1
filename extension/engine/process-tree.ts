import { spawnSync } from 'node:child_process';
import { setTimeout as delay } from 'node:timers/promises';

const GRACE_MS = 2000;

/** Ends a script and its workers. On POSIX it leads a process group of its own. */
export async function endProcessTree(pid: number): Promise<void> {
  if (process.platform === 'win32') {
    spawnSync('taskkill', ['/pid', String(pid), '/t', '/f']);
    return;
  }
  // A launcher such as torchrun needs the SIGTERM to end workers that it put in other groups.
  let alive = signalGroup(pid, 'SIGTERM');
  for (let waited = 0; alive && waited < GRACE_MS; waited += 50) {
    await delay(50);
    alive = signalGroup(pid, 0);
  }
  if (alive) signalGroup(pid, 'SIGKILL');
}

function signalGroup(pid: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(-pid, signal);
  } catch {
    return false;
  }
}
