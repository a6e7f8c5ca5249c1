import { unroll } from '../../kernels/gpu/unroll';
import source from './ceiling.wgsl';

const THREADS = 64;
const FLOPS_PER_THREAD = 2 * 12 * 128 * 32;
const MOST_GROUPS = 2 ** 15;

/** GFLOP/s of plain float32 multiply-adds: the best of dispatches that grow to 50 ms. */
export async function fmaCeiling(device: GPUDevice): Promise<number> {
  const module = device.createShaderModule({ code: unroll(source) });
  const pipeline = await device.createComputePipelineAsync({ layout: 'auto', compute: { module } });
  const buffer = device.createBuffer({
    size: 16 * THREADS * MOST_GROUPS,
    usage: GPUBufferUsage.STORAGE,
  });
  const layout = pipeline.getBindGroupLayout(0);
  const bindings = device.createBindGroup({
    layout,
    entries: [{ binding: 0, resource: { buffer } }],
  });
  let [groups, best] = [64, 0];
  for (let round = 0; round < 30; round++) {
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, bindings);
    pass.dispatchWorkgroups(groups);
    pass.end();
    const start = performance.now();
    device.queue.submit([encoder.finish()]);
    await device.queue.onSubmittedWorkDone();
    const ms = performance.now() - start;
    best = Math.max(best, (groups * THREADS * FLOPS_PER_THREAD) / ms / 1e6);
    if (ms < 50) groups = Math.min(MOST_GROUPS, 2 * groups);
  }
  buffer.destroy();
  return best;
}
