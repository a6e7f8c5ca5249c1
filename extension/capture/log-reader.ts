/** Parses a capture's logs a line at a time, and stops as soon as they add up to too much. */
import { getHeapStatistics } from 'node:v8';
import * as z from 'zod';
import { CaptureError } from './capture';
import { linesOf } from './files';
import { parseJson } from './json';
import { LIMITS, pastLimit } from './limits';
import { type CaptureEvent, eventSchema } from './schema';

/** The rest of the heap is left for the diagnosis. Node sizes its heap by the machine's memory. */
const SHARE_OF_HEAP = 0.6;
const BYTES_BETWEEN_CHECKS = 2 ** 20;

const compiledSchema = z.compile(eventSchema);

const MAX_EVENTS: Partial<Record<CaptureEvent['event'], number>> = {
  site: LIMITS.sites,
  call: LIMITS.calls,
  backward: LIMITS.calls,
  layout: LIMITS.layouts,
  stored: LIMITS.tensorFiles,
};

export class LogReader {
  private readonly counts = new Map<CaptureEvent['event'], number>();
  private lines = 0;
  private bytesSinceCheck = 0;

  /** Each with its line's number. */
  *eventsIn(file: string, size: number): Generator<[number, CaptureEvent]> {
    const capture = `With ${file}, this capture`;
    let kernels = 0;
    this.requireMemory(file);
    for (const [number, line] of linesOf(file, size)) {
      if (++this.lines > LIMITS.lines) throw pastLimit(capture, LIMITS.lines, 'lines');
      if (!line.trim()) continue;
      const event = parseJson(compiledSchema, line, `${file}, line ${number}`);
      const kind = event.event;
      const [count, most = Infinity] = [(this.counts.get(kind) ?? 0) + 1, MAX_EVENTS[kind]];
      this.counts.set(kind, count);
      if (count > most) throw pastLimit(capture, most, `"${kind}" events`);
      if (kind === 'triton' && ++kernels > LIMITS.kernels)
        throw pastLimit(file, LIMITS.kernels, 'kernels');
      if ((this.bytesSinceCheck += line.length) > BYTES_BETWEEN_CHECKS) this.requireMemory(file);
      yield [number, event];
    }
  }

  /** Validates the log without keeping its events. */
  skim(file: string, size: number): void {
    const events = this.eventsIn(file, size);
    while (!events.next().done);
  }

  private requireMemory(file: string): void {
    this.bytesSinceCheck = 0;
    const { used_heap_size: used, heap_size_limit: limit } = getHeapStatistics();
    if (used < SHARE_OF_HEAP * limit) return;
    throw new CaptureError(
      `With ${file}, this capture needs more than the ${Math.round(limit / 2 ** 20)} MiB that Node allows. Raise that with NODE_OPTIONS=--max-old-space-size.`,
    );
  }
}
