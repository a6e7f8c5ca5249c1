import type { Floats } from './attention';

/** The GPU buffers of one replay, freed together. Rows are padded with zeros to whole vec4s. */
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
    const padded = withRowWidth(values, width, paddedWidth(width));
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

  async readMatrix(buffer: GPUBuffer, width: number): Promise<Float32Array> {
    return withRowWidth(await this.read(buffer), paddedWidth(width), width);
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

function paddedWidth(width: number): number {
  return 4 * Math.ceil(width / 4);
}

function withRowWidth(values: Floats, from: number, to: number): Float32Array<ArrayBuffer> {
  if (from === to) return new Float32Array(values);
  const rows = values.length / from;
  const result = new Float32Array(rows * to);
  for (let row = 0; row < rows; row++) {
    result.set(values.subarray(row * from, row * from + Math.min(from, to)), row * to);
  }
  return result;
}
