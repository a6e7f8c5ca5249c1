import { expect, test } from 'vitest';
import { Pipelines } from '../../kernels/gpu/pipelines';
import { fitsDevice, TILINGS, workgroupBytes } from '../../kernels/gpu/tiling';
import { adapter, gpu } from './adapter';

test("on a device with WebGPU's default limits, Dawn refuses the tiling that does not fit, by the same count", async () => {
  const device = await (await gpu.requestAdapter())!.requestDevice();
  const { shared64, shared32 } = TILINGS;
  expect([shared64, shared32].map((tiling) => fitsDevice(tiling, device))).toEqual([false, true]);
  await expect(new Pipelines(device, shared64).get('products')).rejects.toThrow(
    `workgroup storage (${workgroupBytes(shared64)} bytes)`,
  );
  device.destroy();
});

test("Dawn still lists its adapters by their vendors' names, which are no slugs", () => {
  expect(adapter).toMatch(/[A-Z ]/);
});
