/** When each buffer of a kernel comes and goes, in the order of the kernel's text. */
import type { SharedBuffer } from '../types';
import type { Lifetime } from './allocator';

export type BufferName = SharedBuffer['name'];

export interface Allocation extends Lifetime {
  name: BufferName;
  /** How many stages of a pipeline share it. Absent for a buffer that is held once. */
  copies: number | undefined;
  /** It serves a single operation, such as a change of layout. */
  isScratch: boolean;
}

const SCRATCH_ALIGNMENT = 128;

export class Timeline {
  readonly allocations: Allocation[] = [];
  private now = 0;

  /** `bytes` is the size of one copy. A buffer that is never closed lasts for one operation. */
  open(name: BufferName, bytes: number, alignment: number, copies?: number): Allocation {
    const start = this.now++;
    const whole = bytes * (copies ?? 1);
    const allocation = {
      name,
      bytes: whole,
      alignment,
      copies,
      isScratch: false,
      start,
      end: start + 1,
    };
    if (whole > 0) this.allocations.push(allocation);
    return allocation;
  }

  close(...allocations: (Allocation | undefined)[]): void {
    for (const allocation of allocations) if (allocation) allocation.end = ++this.now;
  }

  scratch(bytes: number): void {
    this.open('scratch', bytes, SCRATCH_ALIGNMENT).isScratch = true;
  }

  /** What is live when the most is. */
  peak(): Allocation[] {
    let [most, mostBytes] = [0, 0];
    const isLive = (each: Allocation, time: number): boolean =>
      each.start <= time && time < each.end;
    for (const { start } of this.allocations) {
      const bytes = this.allocations.reduce(
        (sum, each) => sum + (isLive(each, start) ? each.bytes : 0),
        0,
      );
      if (bytes > mostBytes) [most, mostBytes] = [start, bytes];
    }
    return this.allocations.filter((each) => isLive(each, most));
  }
}
