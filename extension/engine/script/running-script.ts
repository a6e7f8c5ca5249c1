/** The processes of a script that has been started, and the two ways to stop them. */
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { INTERRUPT_FILE } from '../../capture/names';
import type { Interruption } from '../../protocol/engine-messages';
import { attempt } from '../attempt';
import { descendantsOf, endProcessTree, isGroupRunning, isRunning, signal } from './process-tree';

const WORKER_EXIT_MS = 1000;

export class RunningScript {
  /** It has been told to stop, so another signal would interrupt its last save. */
  isStopping = false;
  private descendants: number[] = [];
  private killed: Promise<void> | undefined;

  constructor(
    readonly pid: number,
    readonly capture: string,
  ) {}

  /** As a terminal or a scheduler does: one signal to the process group, and no time limit. */
  async interrupt(how: Interruption): Promise<void> {
    const wasStopping = this.isStopping;
    this.isStopping = true;
    await this.noteDescendants();
    if (wasStopping || how === 'console') return;
    if (process.platform !== 'win32') signal(-this.pid, how);
    else
      attempt(() => {
        writeFileSync(join(this.capture, INTERRUPT_FILE), '');
      });
  }

  kill(): Promise<void> {
    return (this.killed ??= endProcessTree(this.pid, this.descendants.filter(isRunning)));
  }

  /** Call this before a wrapper process ends, since its descendants cannot be found afterwards. */
  async noteDescendants(): Promise<void> {
    const now = await descendantsOf(this.pid);
    this.descendants = [...new Set([...this.descendants.filter(isRunning), ...now])];
  }

  /** Waits for those that the probe records. Any other, such as a TensorBoard, may never end. */
  async ended(): Promise<void> {
    const names = attempt(() => readdirSync(join(this.capture, 'processes'))) ?? [];
    const recorded = names.map(pidOfFolder).filter((pid) => this.descendants.includes(pid));
    let running = [this.pid, ...recorded];
    while ((running = running.filter(isRunning)).length > 0) await delay(50);
    await this.killed;
  }

  /** Allows for those that end just after the script, as multiprocessing's resource tracker does. */
  async hasWorkersLeft(): Promise<boolean> {
    const until = Date.now() + WORKER_EXIT_MS;
    while (!this.killed && isGroupRunning(this.pid)) {
      if (Date.now() > until) return true;
      await delay(50);
    }
    return false;
  }
}

/** Reads the pid from the name of a process's folder in a capture. */
export function pidOfFolder(name: string): number {
  return Number(/^(?:rank\d+-)?(\d+)/.exec(name)?.[1]);
}
