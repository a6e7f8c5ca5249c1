/**
 * Offsets for buffers with known lifetimes, by Gergov's heuristic ("Algorithms for compile-time
 * memory optimization"), which Triton uses. It leaves holes, and they count against the limit.
 */
import { roundedUp } from '../../multiples';

/** From `start` up to, but not including, `end`. */
interface Span {
  start: number;
  end: number;
}

export interface Lifetime extends Span {
  bytes: number;
  alignment: number;
}

interface Placed extends Lifetime {
  offset: number;
}

const meet = (a: Span, b: Span): boolean => a.start < b.end && b.start < a.end;
const topOf = ({ offset, bytes }: Placed): number => offset + bytes;
const collide = (a: Placed, b: Placed): boolean =>
  a !== b && meet(a, b) && a.offset < topOf(b) && b.offset < topOf(a);

/**
 * Fills the lowest free level with the first buffer that touches no other. Buffers may still
 * collide.
 */
function stack(buffers: Placed[]): void {
  const waiting = [...buffers];
  const levels = [{ height: 0, start: 0, end: Infinity }];
  const addLevel = (height: number, start: number, end: number): void => {
    const at = levels.findLastIndex((each) => each.height <= height) + 1;
    levels.splice(at, 0, { height, start, end });
  };
  for (let level = levels.shift(); level && waiting.length > 0; level = levels.shift()) {
    const lowest = level;
    const index = waiting.findIndex(
      (buffer) => meet(buffer, lowest) && !levels.some((other) => meet(buffer, other)),
    );
    if (index < 0) continue;
    const [buffer] = waiting.splice(index, 1);
    const { height, start, end } = lowest;
    buffer.offset = roundedUp(height, buffer.alignment);
    addLevel(topOf(buffer), Math.max(start, buffer.start), Math.min(end, buffer.end));
    if (start < buffer.start) addLevel(height, start, buffer.end);
    if (buffer.end < end) addLevel(height, buffer.start, end);
  }
}

/** Of colliding buffers, the earlier ones stay and the others move above them. */
function separate(buffers: Placed[]): void {
  for (;;) {
    const hits = buffers.map((buffer) => buffers.filter((other) => collide(buffer, other)));
    if (hits.every((each) => each.length === 0)) return;
    const staying = new Set<Placed>();
    buffers.forEach((buffer, index) => {
      if (!hits[index].some((other) => staying.has(other))) staying.add(buffer);
      else buffer.offset = roundedUp(Math.max(...hits[index].map(topOf)), buffer.alignment);
    });
  }
}

/** The end of the highest buffer. Earlier buffers get the first choice. */
export function allocatedBytes(lifetimes: Lifetime[]): number {
  const buffers = lifetimes.map((lifetime) => ({ ...lifetime, offset: 0 }));
  stack(buffers);
  separate(buffers);
  return Math.max(0, ...buffers.map(topOf));
}
