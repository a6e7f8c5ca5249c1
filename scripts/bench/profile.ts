import { Batch } from '../../kernels/gpu/batch';

type Submit = (this: Batch, pass: string, ...rest: unknown[]) => Promise<void>;

/** For a replay of one region: the least milliseconds that each pass took in a few runs, with the device drained around it. */
export async function profile(
  device: GPUDevice,
  run: () => Promise<unknown>,
): Promise<Record<string, number>> {
  const batch = Batch.prototype as unknown as { submit: Submit };
  const { submit } = batch;
  let times: Record<string, number> = {};
  batch.submit = async function (pass, ...rest) {
    await device.queue.onSubmittedWorkDone();
    const start = performance.now();
    await submit.call(this, pass, ...rest);
    await device.queue.onSubmittedWorkDone();
    times[pass] = performance.now() - start;
  };
  const least: Partial<Record<string, number>> = {};
  for (let round = 0; round < 11; round++) {
    times = {};
    const start = performance.now();
    await run();
    times.host = Object.values(times).reduce((rest, ms) => rest - ms, performance.now() - start);
    for (const [name, ms] of Object.entries(times)) least[name] = Math.min(least[name] ?? ms, ms);
  }
  batch.submit = submit;
  return least as Record<string, number>;
}
