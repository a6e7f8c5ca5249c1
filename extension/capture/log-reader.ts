/** Parses a capture's logs a line at a time, and stops as soon as they add up to too much. */
import { getHeapStatistics } from 'node:v8';
import * as z from 'zod';
import { type Capture, CaptureError } from './capture';
import { linesOf } from './files';
import { parseJson } from './json';
import { MOST, pastLimit } from './limits';
import { type CaptureEvent, eventSchema } from './schema';

/** The rest is for the diagnosis. Node sizes its heap by the machine's memory. */
const SHARE_OF_HEAP = 0.6;
const BYTES_BETWEEN_LOOKS = 2 ** 20;

const compiledSchema = z.compile(eventSchema);

export class LogReader {
  private lines = 0;
  private tensorFiles = 0;
  private bytesSinceLook = 0;

  /** `capture` is the one that the events are being added to. */
  constructor(private readonly capture: Capture) {}

  /** Each with its line's number. */
  *eventsIn(file: string, size: number): Generator<[number, CaptureEvent]> {
    const { sites, calls, layouts } = this.capture;
    const tooMany = (most: number, things: string): CaptureError =>
      pastLimit(`With ${file}, this capture`, most, things);
    let kernels = 0;
    this.requireMemory(file);
    for (const [number, line] of linesOf(file, size)) {
      if (++this.lines > MOST.lines) throw tooMany(MOST.lines, 'lines');
      if (!line.trim()) continue;
      const event = parseJson(compiledSchema, line, `${file}, line ${number}`);
      yield [number, event];
      if (sites.length > MOST.sites) throw tooMany(MOST.sites, 'call sites');
      if (calls.length > MOST.calls) throw tooMany(MOST.calls, 'calls');
      if (layouts.length > MOST.layouts) throw tooMany(MOST.layouts, 'layouts');
      if (event.event === 'stored' && ++this.tensorFiles > MOST.tensorFiles)
        throw tooMany(MOST.tensorFiles, 'tensor files');
      if (event.event === 'triton' && ++kernels > MOST.kernels)
        throw pastLimit(file, MOST.kernels, 'kernels');
      if ((this.bytesSinceLook += line.length) > BYTES_BETWEEN_LOOKS) this.requireMemory(file);
    }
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
