import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { basename, join } from 'node:path';
import { processFolders } from '../../capture/folder';
import { EVENTS_FILE } from '../../capture/names';
import { pidOfFolder } from './running-script';

/** Reads a running capture's logs as they grow, to say how far the script is. */
export class CaptureFollower {
  private readonly logs = new Map<string, { read: number; settled: number; steps: number }>();
  calls = 0;
  /** The processes that the probe has stopped. */
  readonly stoppedPids: number[] = [];
  private readonly ranksAtWork = new Set<string>();
  private hasFailed = false;

  constructor(readonly capture: string) {}

  /** Bytes logged up to the latest finished step. This stays constant while a watch is healthy. */
  get settled(): number {
    return [...this.logs.values()].reduce((sum, log) => sum + log.settled, 0);
  }

  get stopped(): boolean {
    return this.stoppedPids.length > 0;
  }

  /** Some ranks have done their steps, and others are still in the last one. */
  get hasSlowerRanks(): boolean {
    return !this.hasFailed && this.ranksAtWork.size > 0;
  }

  get steps(): number {
    return Math.max(0, ...[...this.logs.values()].map(({ steps }) => steps));
  }

  poll(): void {
    try {
      this.readOn();
    } catch {
      // A folder that cannot be read now is reported when the capture is, and must not end the run.
    }
  }

  private readOn(): void {
    for (const folder of processFolders(this.capture)) {
      const log = this.logs.get(folder) ?? { read: 0, settled: 0, steps: 0 };
      this.logs.set(folder, log);
      const file = openSync(join(folder, EVENTS_FILE), 'r');
      const fresh = Buffer.alloc(Math.max(0, fstatSync(file).size - log.read));
      readSync(file, fresh, 0, fresh.length, log.read);
      closeSync(file);
      const whole = fresh.subarray(0, fresh.lastIndexOf('\n') + 1);
      log.read += whole.length;
      const events = whole.toString().matchAll(/^\{"event": "(\w+)"(, "reason": "nonfinite")?/gm);
      for (const [, event, isFailure] of events) {
        if (event === 'rank') this.ranksAtWork.add(folder);
        if (['stop', 'end', 'terminated'].includes(event)) this.ranksAtWork.delete(folder);
        if (event === 'stop' && isFailure) this.hasFailed = true;
        if (event === 'step') Object.assign(log, { steps: log.steps + 1, settled: log.read });
        if (event === 'call') this.calls++;
        if (event === 'stop') this.stoppedPids.push(pidOfFolder(basename(folder)));
      }
    }
  }
}
