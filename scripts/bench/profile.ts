/** Where a replay's time goes. */
import { DeviceQueue } from '../../kernels/gpu/device-queue';

const ROUNDS = 21;

export type Split = Record<'host' | 'device', number>;

export function quantile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.round(share * (values.length - 1))];
}

/**
 * For a replay of one submission: the milliseconds from there until the results are mapped, and all
 * the rest. A replay of several also has its earlier waits counted as the host's.
 */
export async function splitOf(run: () => Promise<unknown>): Promise<Split> {
  const buffer = GPUBuffer.prototype;
  const mapAsync = Reflect.get(buffer, 'mapAsync');
  let device = 0;
  buffer.mapAsync = async function (this: GPUBuffer, ...range) {
    const start = performance.now();
    await mapAsync.apply(this, range);
    device += performance.now() - start;
    return undefined;
  };
  const start = performance.now();
  await run();
  const host = performance.now() - start - device;
  buffer.mapAsync = mapAsync;
  return { host, device };
}

/** The least milliseconds that each dispatch adds to those before it, which are run without the rest. */
export async function dispatchTimes(run: () => Promise<unknown>): Promise<[string, number][]> {
  const queue = DeviceQueue.prototype;
  const dispatch = Reflect.get(queue, 'dispatch');
  const names = ['copies'];
  let [seen, allowed] = [0, Infinity];
  queue.dispatch = function (this: DeviceQueue, pass, ...rest) {
    names[++seen] = pass;
    if (seen <= allowed) dispatch.call(this, pass, ...rest);
  };
  await run();
  const least = names.map(() => Infinity);
  for (let round = 0; round < ROUNDS; round++) {
    for (allowed = 0; allowed < names.length; allowed++) {
      seen = 0;
      least[allowed] = Math.min(least[allowed], (await splitOf(run)).device);
    }
  }
  queue.dispatch = dispatch;
  return names.map((name, at) => [name, least[at] - (at > 0 ? least[at - 1] : 0)]);
}
