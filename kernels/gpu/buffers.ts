import type { Pass } from './shaders';

/** The `Dispatch` struct of common.wgsl. */
const DISPATCH_BYTES = 8;
/** Most that stays allocated between batches: enough for a batch of many small heads. */
const KEPT_BYTES = 96 * 2 ** 20;

export type StorageName = 'inputs' | 'cells' | 'results' | 'measures';
type Name = StorageName | 'table' | 'staging';

/** One buffer for each purpose. Keeping them from batch to batch avoids page faults. */
export class Buffers {
  private readonly kept = new Map<Name, GPUBuffer>();
  private readonly groups = new Map<string, GPUBindGroup>();

  constructor(private readonly device: GPUDevice) {}

  /** A buffer of at least this many floats. One that has to grow loses its contents. */
  get(name: Name, floats = 1): GPUBuffer {
    const old = this.kept.get(name);
    if (old && old.size >= 4 * floats) return old;
    old?.destroy();
    this.groups.clear();
    const buffer = this.device.createBuffer({ size: 4 * floats, usage: usageOf(name) });
    this.kept.set(name, buffer);
    return buffer;
  }

  /** The two bindings of common.wgsl, and then these buffers. */
  bindGroup(layout: GPUBindGroupLayout, pass: Pass, bound: StorageName[]): GPUBindGroup {
    const key = [pass, ...bound].join();
    const known = this.groups.get(key);
    if (known) return known;
    const entries = [
      { buffer: this.get('table'), size: DISPATCH_BYTES },
      ...(['table', ...bound] as const).map((name) => ({ buffer: this.get(name) })),
    ].map((resource, binding) => ({ binding, resource }));
    const group = this.device.createBindGroup({ layout, entries });
    this.groups.set(key, group);
    return group;
  }

  /** After a failure nothing can be kept, since any buffer may be invalid. */
  endBatch({ hasFailed }: { hasFailed: boolean }): void {
    const buffers = [...this.kept.values()];
    if (!hasFailed && buffers.reduce((sum, { size }) => sum + size, 0) <= KEPT_BYTES) return;
    for (const buffer of buffers) buffer.destroy();
    this.kept.clear();
  }
}

function usageOf(name: Name): GPUBufferUsageFlags {
  const { STORAGE, UNIFORM, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  if (name === 'staging') return MAP_READ | COPY_DST;
  return STORAGE | COPY_DST | (name === 'table' ? UNIFORM : COPY_SRC);
}
