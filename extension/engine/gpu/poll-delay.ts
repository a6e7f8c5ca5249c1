const NAP_MS = 0.25;
const nothing = new Int32Array(new SharedArrayBuffer(4));

/**
 * While Dawn waits for the device it polls on every turn of the event loop, which takes a whole
 * core from the script, or from a software driver. A nap on each turn gives that core back.
 */
export async function napping<T>(work: Promise<T>): Promise<T> {
  const nap = (): void => {
    Atomics.wait(nothing, 0, 0, NAP_MS);
    next = setImmediate(nap);
  };
  let next = setImmediate(nap);
  try {
    return await work;
  } finally {
    clearImmediate(next);
  }
}
