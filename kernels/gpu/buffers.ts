/** Most that stays allocated between batches. */
const KEPT_BYTES = 2 ** 26;

/**
 * Allocates buffers for one batch at a time. The next batch usually has the same shape, and reusing
 * them avoids page faults.
 */
export class Buffers {
  private lent: GPUBuffer[] = [];
  private spare: GPUBuffer[] = [];
  private scratch = new Float32Array();
  private staging: GPUBuffer | undefined;

  constructor(private readonly device: GPUDevice) {}

  /** The contents are not initialised. */
  storage(bytes: number): GPUBuffer {
    const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
    return this.create(bytes, STORAGE | COPY_SRC | COPY_DST);
  }

  zeros(bytes: number): GPUBuffer {
    const buffer = this.storage(bytes);
    const encoder = this.device.createCommandEncoder();
    encoder.clearBuffer(buffer);
    this.device.queue.submit([encoder.finish()]);
    return buffer;
  }

  uniform(bytes: number): GPUBuffer {
    return this.create(bytes, GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST);
  }

  /** Overwrites the whole buffer with what `fill` makes of an array of zeros. */
  write(buffer: GPUBuffer, fill: (values: Float32Array) => void): void {
    const length = buffer.size / 4;
    if (this.scratch.length < length) this.scratch = new Float32Array(length);
    const values = this.scratch.subarray(0, length).fill(0);
    fill(values);
    this.device.queue.writeBuffer(buffer, 0, values);
  }

  /** Passes each buffer's contents to its reader, and then zeroes the buffer. */
  async drain(readers: [GPUBuffer, (values: Float32Array) => void][]): Promise<void> {
    const bytes = readers.reduce((sum, [{ size }]) => sum + size, 0);
    if (!this.staging || this.staging.size < bytes) {
      this.staging = this.create(bytes, GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST);
    }
    const encoder = this.device.createCommandEncoder();
    let offset = 0;
    for (const [buffer] of readers) {
      encoder.copyBufferToBuffer(buffer, 0, this.staging, offset, buffer.size);
      encoder.clearBuffer(buffer);
      offset += buffer.size;
    }
    this.device.queue.submit([encoder.finish()]);
    await this.staging.mapAsync(GPUMapMode.READ);
    const mapped = this.staging.getMappedRange();
    offset = 0;
    for (const [{ size }, read] of readers) {
      read(new Float32Array(mapped, offset, size / 4));
      offset += size;
    }
    this.staging.unmap();
  }

  takeBack({ keep }: { keep: boolean }): void {
    const isKept = keep && this.lent.reduce((sum, { size }) => sum + size, 0) <= KEPT_BYTES;
    for (const buffer of [...this.spare, ...(isKept ? [] : this.lent)]) buffer.destroy();
    this.spare = isKept ? this.lent : [];
    this.lent = [];
    this.staging = undefined;
  }

  private create(size: number, usage: GPUBufferUsageFlags): GPUBuffer {
    const index = this.spare.findIndex((buffer) => buffer.size === size && buffer.usage === usage);
    const buffer =
      index < 0 ? this.device.createBuffer({ size, usage }) : this.spare.splice(index, 1)[0];
    this.lent.push(buffer);
    return buffer;
  }
}
