/** About what a turn takes from a software driver, whose threads it interrupts. */
const TURN_MS = 0.05;
const LONGEST_MS = 1;
const nothing = new Int32Array(new SharedArrayBuffer(4));

/** When each piece of work began, oldest first. They share one sleep. */
const waiting = new Set<{ start: number }>();
let next: NodeJS.Immediate | undefined;

function sleep(): void {
  const waited = performance.now() - [...waiting][0].start;
  // This length balances the cost of the turns against noticing the end late.
  Atomics.wait(nothing, 0, 0, Math.min(LONGEST_MS, Math.sqrt(TURN_MS * waited)));
  next = setImmediate(sleep);
}

/**
 * While Dawn waits for the device it polls on every turn of the event loop, which uses a whole
 * core. A short sleep on each turn frees that core.
 */
export async function withPollDelay<T>(work: Promise<T>): Promise<T> {
  const wait = { start: performance.now() };
  if (waiting.size === 0) next = setImmediate(sleep);
  waiting.add(wait);
  try {
    return await work;
  } finally {
    waiting.delete(wait);
    if (waiting.size === 0) clearImmediate(next);
  }
}
