/** Collects dispatches and their records, and sends them to the device in one submission. */
import { Buffers, type StorageName } from './buffers';
import { ErrorScopes } from './error-scopes';
import type { Pipelines } from './pipelines';
import type { Pass } from './shaders';
import { Table } from './table';

interface Dispatch {
  pass: Pass;
  bound: StorageName[];
  /** The address of its `Dispatch` struct. */
  at: number;
  groups: number;
}

/** The first floats of a buffer. */
export type Prefix = [name: StorageName, floats: number];

export class DeviceQueue {
  readonly table = new Table();
  readonly buffers: Buffers;
  private dispatches: Dispatch[] = [];
  private zeroed: Prefix[] = [];
  private previous: Promise<unknown> | undefined;
  private turn: Promise<unknown> = Promise.resolve();
  private readonly scopes: ErrorScopes;
  private readonly limits: GPUSupportedLimits;

  constructor(readonly pipelines: Pipelines) {
    this.buffers = new Buffers(pipelines.device);
    this.scopes = new ErrorScopes(pipelines.device);
    this.limits = pipelines.device.limits;
  }

  /**
   * Runs a batch after those before it, since they share the buffers. It must end with a read-back.
   * Undefined: the device ran out of memory. Its other errors are thrown.
   */
  inTurn<T>(batch: () => Promise<T>): Promise<T | undefined> {
    const result = this.turn.then(() => this.checked(batch));
    this.turn = result.catch(() => undefined);
    return result;
  }

  /** Takes effect before the submission's dispatches. */
  zero(prefix: Prefix): void {
    this.zeroed.push(prefix);
  }

  /** Runs a workgroup for each record. */
  dispatch(pass: Pass, bound: StorageName[], records: number[]): void {
    const { table } = this;
    const { maxComputeWorkgroupsPerDimension: most, minUniformBufferOffsetAlignment: alignment } =
      this.limits;
    const list = table.add(records);
    for (let first = 0; first < records.length; first += most) {
      table.align(alignment / 4);
      const at = table.add([list + first, 0]);
      this.dispatches.push({ pass, bound, at, groups: Math.min(most, records.length - first) });
    }
  }

  /** Waits for the submission before this one, which keeps uploads from piling up. */
  async submit(): Promise<void> {
    await this.send([]);
    const { previous } = this;
    // A failure shows when the results are read.
    this.previous = this.pipelines.device.queue.onSubmittedWorkDone().catch(() => undefined);
    await previous;
  }

  /** Submits, and passes `read` the prefixes' contents, which are valid only during that call. */
  async submitAndRead<T>(prefixes: Prefix[], read: (contents: Float32Array[]) => T): Promise<T> {
    const floats = prefixes.reduce((sum, [, length]) => sum + length, 0);
    const staging = this.buffers.get('staging', floats);
    await this.send(prefixes);
    const mapping = staging.mapAsync(GPUMapMode.READ, 0, 4 * floats);
    this.scopes.ask();
    await mapping;
    const mapped = new Float32Array(staging.getMappedRange(0, 4 * floats));
    let end = 0;
    const result = read(prefixes.map(([, length]) => mapped.subarray(end, (end += length))));
    staging.unmap();
    return result;
  }

  private async checked<T>(batch: () => Promise<T>): Promise<T | undefined> {
    this.scopes.open();
    const outcome = batch();
    const hasThrown = (await Promise.allSettled([outcome]))[0].status === 'rejected';
    if (hasThrown) this.scopes.ask();
    this.clear();
    const { invalid, noMemory } = await this.scopes.close();
    this.buffers.endBatch({ hasFailed: hasThrown || Boolean(invalid ?? noMemory) });
    if (noMemory) return undefined;
    if (invalid) throw new Error(invalid.message);
    return outcome;
  }

  private clear(): void {
    this.table.clear();
    this.dispatches = [];
    this.zeroed = [];
  }

  private async send(copied: Prefix[]): Promise<void> {
    const { table, buffers, dispatches } = this;
    const { device } = this.pipelines;
    const pipelines = await Promise.all(dispatches.map(({ pass }) => this.pipelines.get(pass)));
    device.queue.writeBuffer(buffers.get('table', table.length), 0, table.words, 0, table.length);

    const encoder = device.createCommandEncoder();
    for (const [name, floats] of this.zeroed) encoder.clearBuffer(buffers.get(name), 0, 4 * floats);
    const compute = encoder.beginComputePass();
    dispatches.forEach(({ pass, bound, at, groups }, index) => {
      const { pipeline, bindings } = pipelines[index];
      compute.setPipeline(pipeline);
      compute.setBindGroup(0, buffers.bindGroup(bindings, pass, bound), [4 * at]);
      compute.dispatchWorkgroups(groups);
    });
    compute.end();
    let offset = 0;
    for (const [name, floats] of copied) {
      encoder.copyBufferToBuffer(buffers.get(name), 0, buffers.get('staging'), offset, 4 * floats);
      offset += 4 * floats;
    }
    device.queue.submit([encoder.finish()]);
    this.clear();
  }
}
