import type { Head, Kernels, Replay } from './attention';
import { Buffers } from './buffers';
import { staysInFloat32 } from './range';
import { replayReference } from './reference';
import { type Pass, shaderSource } from './shaders';
import { bandsOf, type Block, LARGEST_DIM, type Tiling, tilingFor } from './tiling';

const BLOCK_BYTES = 48;
const ROW_FLOATS = 3;
const BIAS_BAND_FLOATS = 2 ** 22;

/** Tiled float32 attention in WGSL. Heads outside float32's or the device's range go to the reference. */
export class GpuKernels implements Kernels {
  private readonly pipelines = new Map<string, Promise<GPUComputePipeline>>();
  headsOnGpu = 0;

  constructor(private readonly device: GPUDevice) {}

  async replay(head: Head): Promise<Replay> {
    if (!this.fits(head) || !staysInFloat32(head)) {
      return replayReference(head);
    }
    const tiling = tilingFor(head);
    const passes: Pass[] = head.gradOut
      ? ['forward', 'backwardQueries', 'backwardKeys']
      : ['forward'];
    const pipelines = await Promise.all(passes.map((pass) => this.pipeline(pass, tiling)));
    const buffers = new Buffers(this.device);
    try {
      const replay = await this.checked(() => this.submit(head, tiling, pipelines, buffers));
      this.headsOnGpu++;
      return replay;
    } finally {
      buffers.destroy();
    }
  }

  private fits({ queries, keys, headDim, valueDim }: Head): boolean {
    const dim = Math.max(headDim, valueDim);
    const bytes = Math.max(queries, keys) * 16 * Math.ceil(dim / 4);
    return dim <= LARGEST_DIM && bytes <= this.device.limits.maxStorageBufferBindingSize;
  }

  private pipeline(pass: Pass, tiling: Tiling): Promise<GPUComputePipeline> {
    const code = shaderSource(pass, tiling);
    let pipeline = this.pipelines.get(code);
    if (!pipeline) {
      const module = this.device.createShaderModule({ label: pass, code });
      pipeline = this.device.createComputePipelineAsync({ layout: 'auto', compute: { module } });
      this.pipelines.set(code, pipeline);
    }
    return pipeline;
  }

  /** WebGPU skips invalid work silently, which would read back as a head of zeros. */
  private async checked<T>(submit: () => Promise<T>): Promise<T> {
    this.device.pushErrorScope('out-of-memory');
    this.device.pushErrorScope('validation');
    const result = submit();
    const [value, ...errors] = await Promise.all([
      result,
      this.device.popErrorScope(),
      this.device.popErrorScope(),
    ]);
    const error = errors.find((candidate) => candidate !== null);
    if (error) throw new Error(error.message);
    return value;
  }

  private async submit(
    head: Head,
    tiling: Tiling,
    [forward, backwardQueries, backwardKeys]: GPUComputePipeline[],
    buffers: Buffers,
  ): Promise<Replay> {
    const { queries, keys, headDim, valueDim, bias } = head;
    const { queue } = this.device;
    const biasRows = bias?.rowStride ? Math.max(1, Math.floor(BIAS_BAND_FLOATS / keys)) : Infinity;
    const queriesPerBand = Math.min(queries, tiling.blockSide, biasRows);

    const uniform = buffers.uniform(BLOCK_BYTES);
    const biasBand = buffers.zeros(bias ? keys + (queriesPerBand - 1) * bias.rowStride : 1);
    const rows = buffers.zeros(queries * ROW_FLOATS);
    const out = buffers.zeros(queries * tiling.valueVecs * 4);
    const q = buffers.matrix(head.q, headDim);
    const k = buffers.matrix(head.k, headDim);
    const v = buffers.matrix(head.v, valueDim);
    const backward = head.gradOut && {
      gradOut: buffers.matrix(head.gradOut, valueDim),
      dq: buffers.zeros(q.size / 4),
      dk: buffers.zeros(k.size / 4),
      dv: buffers.zeros(v.size / 4),
    };

    const dispatch = (
      pipeline: GPUComputePipeline,
      own: GPUBuffer[],
      block: Block,
      threads: number,
    ): void => {
      const entries = [uniform, q, k, v, biasBand, rows, ...own].map((buffer, binding) => ({
        binding,
        resource: { buffer },
      }));
      queue.writeBuffer(uniform, 0, encodeBlock(head, block));
      const encoder = this.device.createCommandEncoder();
      const pass = encoder.beginComputePass();
      pass.setPipeline(pipeline);
      pass.setBindGroup(
        0,
        this.device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }),
      );
      pass.dispatchWorkgroups(Math.ceil(threads / tiling.group));
      pass.end();
      queue.submit([encoder.finish()]);
    };

    for (const band of bandsOf(head, tiling.blockSide, queriesPerBand)) {
      const { queryStart, queryEnd } = band[0];
      if (bias) {
        const { values, rowStride } = bias;
        const slice = values.subarray(queryStart * rowStride, (queryEnd - 1) * rowStride + keys);
        queue.writeBuffer(biasBand, 0, new Float32Array(slice));
      }
      for (const block of band) dispatch(forward, [out], block, queryEnd - queryStart);
      if (!backward) continue;
      const { gradOut, dq, dk, dv } = backward;
      for (const block of band) {
        dispatch(backwardQueries, [gradOut, out, dq], block, queryEnd - queryStart);
        dispatch(backwardKeys, [gradOut, dk, dv], block, block.keyEnd - block.keyStart);
      }
    }

    const [rowValues, outValues, ...gradients] = await Promise.all([
      buffers.read(rows),
      buffers.readMatrix(out, valueDim),
      ...(backward
        ? [
            buffers.readMatrix(backward.dq, headDim),
            buffers.readMatrix(backward.dk, headDim),
            buffers.readMatrix(backward.dv, valueDim),
          ]
        : []),
    ]);
    const field = (offset: number): Float32Array =>
      Float32Array.from({ length: queries }, (_, row) => rowValues[row * ROW_FLOATS + offset]);
    const [dq, dk, dv] = gradients;
    return {
      out: outValues,
      rowMax: field(0),
      rowSum: field(1),
      gradients: backward && { dq, dk, dv },
    };
  }
}

/** The `Block` struct of common.wgsl. */
function encodeBlock(head: Head, { queryStart, queryEnd, keyStart, keyEnd }: Block): ArrayBuffer {
  const bytes = new ArrayBuffer(BLOCK_BYTES);
  const flags = [Number(head.causal), head.bias ? 1 : 0, head.bias?.rowStride ?? 0, 0];
  new Uint32Array(bytes).set([queryStart, queryEnd, keyStart, keyEnd, ...flags]);
  new Float32Array(bytes)[8] = head.scale;
  return bytes;
}
