/** How much shared memory a FlexAttention kernel needs, from the best evidence at hand. */
import { breakdownOf } from './formula/breakdown';
import { modelledBytes, timelineOf } from './formula/kernel';
import { loopsOf } from './formula/loop';
import { tensorMemoryOf } from './formula/tensor-memory';
import { marginsOf, type MissTable } from './range';
import { caveatsAbout } from './range-caveats';
import { findRecorded } from './recorded';
import type { FlexKernel, Footprint, SharedBuffer } from './types';
import MISSES from './range-misses.json';

/** The breakdown of a figure that a compiler gave. */
export function buffersFor(kernel: FlexKernel, bytes: number): SharedBuffer[] {
  return breakdownOf(timelineOf(loopsOf(kernel)).peak(), bytes);
}

/** The model's answer, even where a compile was recorded. */
export function modelledFootprint(kernel: FlexKernel, misses: MissTable = MISSES): Footprint {
  const loops = loopsOf(kernel);
  const timeline = timelineOf(loops);
  const bytes = modelledBytes(loops, timeline);
  const { more, less } = marginsOf(loops, misses);
  const caveats = caveatsAbout(kernel, loops);
  const widening = bytes * Math.max(0, ...caveats.map(({ share }) => share));
  return {
    bytes,
    low: Math.max(0, Math.floor(bytes - less - widening)),
    high: Math.ceil(bytes + more + widening),
    basis: 'model',
    buffers: breakdownOf(timeline.peak(), bytes),
    tensorMemory: tensorMemoryOf(loops),
    caveats: caveats.map(({ sentence }) => sentence),
  };
}

export function exactFootprint(
  bytes: number,
  basis: Footprint['basis'],
  buffers: SharedBuffer[],
): Footprint {
  return { bytes, low: bytes, high: bytes, basis, buffers, caveats: [] };
}

export function footprintOf(kernel: FlexKernel): Footprint {
  const recorded = findRecorded(kernel);
  if (!recorded) return modelledFootprint(kernel);
  const { bytes, columns, registers } = recorded;
  const tensorMemory = columns === undefined ? undefined : { low: columns, high: columns };
  return {
    ...exactFootprint(bytes, 'recorded', buffersFor(kernel, bytes)),
    registers,
    tensorMemory,
  };
}
