const DELAY_MS = 0.25;
const nothing = new Int32Array(new SharedArrayBuffer(4));

/**
 * While Dawn waits for the device it polls on every turn of the event loop, which uses a whole
 * core. A short sleep on each turn frees that core.
 */
export async function withPollDelay<T>(work: Promise<T>): Promise<T> {
  const sleep = (): void => {
    Atomics.wait(nothing, 0, 0, DELAY_MS);
    next = setImmediate(sleep);
  };
  let next = setImmediate(sleep);
  try {
    return await work;
  } finally {
    clearImmediate(next);
  }
}
