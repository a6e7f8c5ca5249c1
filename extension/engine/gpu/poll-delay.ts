/** A sleep lasts this share of the wait so far, so it delays short and long work alike. */
const SHARE = 1 / 32;
const LONGEST_MS = 1;
const nothing = new Int32Array(new SharedArrayBuffer(4));

/** When each piece of work began, oldest first. They share one sleep. */
const waiting = new Set<{ start: number }>();
let next: NodeJS.Immediate | undefined;

function sleep(): void {
  const waited = performance.now() - [...waiting][0].start;
  Atomics.wait(nothing, 0, 0, Math.min(LONGEST_MS, SHARE * waited));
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
