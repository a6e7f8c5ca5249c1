/** Parses a capture's logs a line at a time, and stops as soon as they add up to too much. */
import { getHeapStatistics } from 'node:v8';
import * as z from 'zod';
import { CaptureError } from './capture';
import { linesOf } from './files';
import { parseJson } from './json';
import { MOST, pastLimit } from './limits';
import { type CaptureEvent, eventSchema } from './schema';

/** The rest is for the diagnosis. Node sizes its heap by the machine's memory. */
const SHARE_OF_HEAP = 0.6;
const BYTES_BETWEEN_LOOKS = 2 ** 20;

const compiledSchema = z.compile(eventSchema);

const MOST_EVENTS: Partial<Record<CaptureEvent['event'], number>> = {
  site: MOST.sites,
  call: MOST.calls,
  backward: MOST.calls,
  layout: MOST.layouts,
  stored: MOST.tensorFiles,
};

export class LogReader {
  private readonly counts = new Map<CaptureEvent['event'], number>();
  private lines = 0;
  private bytesSinceLook = 0;

  /** Each with its line's number. */
  *eventsIn(file: string, size: number): Generator<[number, CaptureEvent]> {
    const capture = `With ${file}, this capture`;
    let kernels = 0;
    this.requireMemory(file);
    for (const [number, line] of linesOf(file, size)) {
      if (++this.lines > MOST.lines) throw pastLimit(capture, MOST.lines, 'lines');
      if (!line.trim()) continue;
      const event = parseJson(compiledSchema, line, `${file}, line ${number}`);
      const kind = event.event;
      const [count, most = Infinity] = [(this.counts.get(kind) ?? 0) + 1, MOST_EVENTS[kind]];
      this.counts.set(kind, count);
      if (count > most) throw pastLimit(capture, most, `"${kind}" events`);
      if (kind === 'triton' && ++kernels > MOST.kernels)
        throw pastLimit(file, MOST.kernels, 'kernels');
      if ((this.bytesSinceLook += line.length) > BYTES_BETWEEN_LOOKS) this.requireMemory(file);
      yield [number, event];
    }
  }

  /** Refuses what `eventsIn` would, and keeps nothing. */
  skim(file: string, size: number): void {
    const events = this.eventsIn(file, size);
    while (!events.next().done);
  }

  private requireMemory(file: string): void {
    this.bytesSinceLook = 0;
    const { used_heap_size: used, heap_size_limit: limit } = getHeapStatistics();
    if (used < SHARE_OF_HEAP * limit) return;
    throw new CaptureError(
      `With ${file}, this capture needs more than the ${Math.round(limit / 2 ** 20)} MiB that Node allows. Raise that with NODE_OPTIONS=--max-old-space-size.`,
    );
  }
}
