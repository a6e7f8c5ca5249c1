import type { Head, Kernels, Replay } from './attention';
import { blockedLength } from './blocks';
import { Buffers } from './buffers';
import { staysInFloat32 } from './range';
import { replayReference } from './reference';
import { type Pass, shaderSource } from './shaders';
import { type Pipelines, submitHead } from './submit';
import { LARGEST_DIM, queriesPerBand } from './tiling';

/** Tiled float32 attention in WGSL. Heads outside its or the device's range go to the reference. */
export class GpuKernels implements Kernels {
  headsOnGpu = 0;

  private constructor(
    private readonly device: GPUDevice,
    private readonly pipelines: Pipelines,
  ) {}

  static async compile(device: GPUDevice): Promise<GpuKernels> {
    const compile = (pass: Pass): Promise<GPUComputePipeline> => {
      const module = device.createShaderModule({ label: pass, code: shaderSource(pass) });
      return device.createComputePipelineAsync({ layout: 'auto', compute: { module } });
    };
    const [forward, backwardQueries, backwardKeys] = await Promise.all([
      compile('forward'),
      compile('backwardQueries'),
      compile('backwardKeys'),
    ]);
    const kernels = new GpuKernels(device, { forward, backwardQueries, backwardKeys });
    // Software drivers put off most of their compiling until the first dispatch.
    const one = Float32Array.of(1);
    const sizes = { queries: 1, keys: 1, headDim: 1, valueDim: 1 };
    await kernels.run({ ...sizes, scale: 1, causal: false, q: one, k: one, v: one, gradOut: one });
    return kernels;
  }

  async replay(head: Head): Promise<Replay> {
    if (!this.fits(head) || !staysInFloat32(head)) return replayReference(head);
    const replay = await this.run(head);
    this.headsOnGpu++;
    return replay;
  }

  private fits(head: Head): boolean {
    const dim = Math.max(head.headDim, head.valueDim);
    const matrix = blockedLength(Math.max(head.queries, head.keys), dim);
    const bias = queriesPerBand(head) * (head.bias?.rowStride ?? 0);
    return (
      dim <= LARGEST_DIM &&
      4 * Math.max(matrix, bias) <= this.device.limits.maxStorageBufferBindingSize
    );
  }

  /** WebGPU skips invalid work silently, which would read back as a head of zeros. */
  private async run(head: Head): Promise<Replay> {
    const { device } = this;
    const buffers = new Buffers(device);
    device.pushErrorScope('out-of-memory');
    device.pushErrorScope('validation');
    try {
      const [replay, ...errors] = await Promise.all([
        submitHead(device, this.pipelines, buffers, head),
        device.popErrorScope(),
        device.popErrorScope(),
      ]);
      const error = errors.find((candidate) => candidate !== null);
      if (error) throw new Error(error.message);
      return replay;
    } finally {
      buffers.destroy();
    }
  }
}
