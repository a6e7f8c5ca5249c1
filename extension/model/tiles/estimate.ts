/** How much shared memory a FlexAttention kernel needs, from the best evidence at hand. */
import { modelledBuffers, totalOf } from './formula';
import { findRecorded } from './recorded';
import type { FlexKernel, Footprint, SharedBuffer } from './types';

/** The breakdown of a figure that a compiler gave. What the model cannot name is scratch. */
export function buffersFor(kernel: FlexKernel, bytes: number): SharedBuffer[] {
  const buffers: SharedBuffer[] = [];
  for (const buffer of modelledBuffers(kernel))
    if (totalOf(buffers) + buffer.bytes <= bytes) buffers.push(buffer);
  const rest = bytes - totalOf(buffers);
  return rest > 0 ? [...buffers, { name: 'scratch', bytes: rest }] : buffers;
}

export function footprintOf(kernel: FlexKernel): Footprint {
  const recorded = findRecorded(kernel);
  if (recorded) {
    const { bytes, columns, registers } = recorded;
    return {
      bytes,
      low: bytes,
      high: bytes,
      basis: 'recorded',
      buffers: buffersFor(kernel, bytes),
      registers,
      tensorMemory: columns === undefined ? undefined : { low: columns, high: columns },
      doubts: [],
    };
  }
  const buffers = modelledBuffers(kernel);
  const bytes = totalOf(buffers);
  const [low, high] = [Math.floor(bytes * 0.9), Math.ceil(bytes * 1.1)];
  return { bytes, low, high, basis: 'model', buffers, doubts: [] };
}

/** The compiler dies on these instead of giving a kernel or an error. */
export function isKnownToCrash({ call, tiles }: FlexKernel): boolean {
  return call.torch?.startsWith('2.5.') === true && 'BLOCK_M1' in tiles && tiles.num_stages === 2;
}
