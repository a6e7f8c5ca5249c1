/** Where a replay's time goes. */
import { DeviceQueue } from '../../kernels/gpu/device-queue';

const ROUNDS = 21;

export type Split = Record<'host' | 'device', number>;

export function quantile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.round(share * (values.length - 1))];
}

/**
 * For a replay of one submission: the milliseconds from submitting until the results are mapped, and
 * all the rest. The call to submit counts as the device's, since a software driver starts within it.
 */
export async function splitOf(run: () => Promise<unknown>): Promise<Split> {
  const [queue, buffer] = [GPUQueue.prototype, GPUBuffer.prototype];
  const [submit, mapAsync] = [Reflect.get(queue, 'submit'), Reflect.get(buffer, 'mapAsync')];
  let [submitted, mapped] = [0, 0];
  queue.submit = function (this: GPUQueue, commands) {
    submitted = performance.now();
    submit.call(this, commands);
    return undefined;
  };
  buffer.mapAsync = async function (this: GPUBuffer, ...range) {
    await mapAsync.apply(this, range);
    mapped = performance.now();
    return undefined;
  };
  const start = performance.now();
  await run();
  const total = performance.now() - start;
  queue.submit = submit;
  buffer.mapAsync = mapAsync;
  return { host: total - (mapped - submitted), device: mapped - submitted };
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
