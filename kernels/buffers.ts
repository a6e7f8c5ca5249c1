import type { Floats } from './attention';
import { toBlocks } from './blocks';

/** The GPU buffers of one replay, freed together. */
export class Buffers {
  private readonly created: GPUBuffer[] = [];

  constructor(private readonly device: GPUDevice) {}

  zeros(floats: number): GPUBuffer {
    const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
    return this.create(floats * 4, STORAGE | COPY_SRC | COPY_DST);
  }

  uniform(bytes: number): GPUBuffer {
    return this.create(bytes, GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST);
  }

  matrix(values: Floats, width: number): GPUBuffer {
    const padded = toBlocks(values, width);
    const buffer = this.zeros(padded.length);
    this.device.queue.writeBuffer(buffer, 0, padded);
    return buffer;
  }

  async read(buffer: GPUBuffer): Promise<Float32Array> {
    const staging = this.create(buffer.size, GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST);
    const encoder = this.device.createCommandEncoder();
    encoder.copyBufferToBuffer(buffer, 0, staging, 0, buffer.size);
    this.device.queue.submit([encoder.finish()]);
    await staging.mapAsync(GPUMapMode.READ);
    const values = new Float32Array(staging.getMappedRange().slice(0));
    staging.unmap();
    return values;
  }

  destroy(): void {
    for (const buffer of this.created) buffer.destroy();
  }

  private create(size: number, usage: GPUBufferUsageFlags): GPUBuffer {
    const buffer = this.device.createBuffer({ size, usage });
    this.created.push(buffer);
    return buffer;
  }
}
