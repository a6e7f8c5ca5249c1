import { expect } from 'vitest';
import { requestDawnDevice } from '../../extension/engine/gpu/dawn';
import { withPollDelay } from '../../extension/engine/gpu/poll-delay';
import type { Head } from '../../kernels/attention';
import { GpuKernels } from '../../kernels/gpu/kernels';
import { type Tiling, tilingFor, TILINGS } from '../../kernels/gpu/tiling';

export const { device, gpu, adapter } = await requestDawnDevice();
const OWN_TILING = tilingFor(device);

const compiled = new Map<Tiling, GpuKernels>();

/** Shared between files, so that each tiling compiles once. */
export function kernelsWith(tiling = OWN_TILING): GpuKernels {
  compiled.set(tiling, compiled.get(tiling) ?? new GpuKernels(device, tiling));
  return compiled.get(tiling)!;
}

/**
 * A software adapter also runs the tilings of real GPUs, which nothing else would test. After the
 * first adapter, shared32 stands for shared64: it is the same shader, and SwiftShader takes five
 * times as long over the larger.
 */
export const EVERY_TILING = Object.entries(TILINGS).filter(
  ([, tiling]) =>
    !process.env.ATTNSCOPE_LATER_ADAPTER || tiling === OWN_TILING || tiling !== TILINGS.shared64,
);

/** Fails if any head went to the reference. */
export async function onGpu(heads: Head[], gpu = kernelsWith()) {
  const before = gpu.headsOnGpu;
  const replays = await withPollDelay(gpu.replay(heads));
  expect(gpu.headsOnGpu).toBe(before + heads.length);
  return replays;
}
