import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { join } from 'node:path';
import { EVENTS_FILE } from '../capture/events';
import { processFolders } from '../capture/folder';

/** Reads a running capture's logs as they grow, only to say how far the script is. */
export class CaptureFollower {
  private readonly logs = new Map<string, { read: number; steps: number }>();
  calls = 0;
  stopped = false;

  constructor(private readonly capture: string) {}

  get steps(): number {
    return Math.max(0, ...[...this.logs.values()].map(({ steps }) => steps));
  }

  poll(): void {
    for (const folder of processFolders(this.capture)) {
      const log = this.logs.get(folder) ?? { read: 0, steps: 0 };
      this.logs.set(folder, log);
      const file = openSync(join(folder, EVENTS_FILE), 'r');
      const fresh = Buffer.alloc(Math.max(0, fstatSync(file).size - log.read));
      readSync(file, fresh, 0, fresh.length, log.read);
      closeSync(file);
      const whole = fresh.subarray(0, fresh.lastIndexOf('\n') + 1);
      log.read += whole.length;
      for (const [, event] of whole.toString().matchAll(/^\{"event": "(\w+)"/gm)) {
        if (event === 'step') log.steps++;
        if (event === 'call') this.calls++;
        if (event === 'stop') this.stopped = true;
      }
    }
  }
}
