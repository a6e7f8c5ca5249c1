/** Whether one configuration fits one GPU, on the best evidence that there is. */
import type { Gpu } from '../gpus';
import { buffersFor, footprintOf } from './estimate';
import { type Occupancy, occupancyOf } from './occupancy';
import { shorthandOf } from './sides';
import type { CompilerFigure, Footprint, TileCall, Tiles } from './types';

export const TENSOR_MEMORY_COLUMNS = 512;

export interface Fit {
  tiles: Tiles;
  footprint: Footprint;
  /** Null where the limit lies inside the footprint's range. */
  fits: boolean | null;
  /** The limit that it passes, or may pass. */
  exceeds?: 'shared memory' | 'tensor memory' | undefined;
  occupancy: Occupancy;
}

export const sameTiles = (one: Tiles, other: Tiles): boolean =>
  shorthandOf(one) === shorthandOf(other);

/** `figures` are of this very call. */
export function flexFit(
  call: TileCall,
  gpu: Gpu,
  tiles: Tiles,
  figures: CompilerFigure[] = [],
): Fit {
  const precision = call.options.FLOAT32_PRECISION as string | undefined;
  const tf32 = precision === undefined ? call.tf32 : precision !== "'ieee'";
  const kernel = { call: { ...call, tf32 }, target: gpu.target, tiles };
  const expected = footprintOf(kernel);
  const figure = figures.find((each) => each.target === gpu.target && sameTiles(each.tiles, tiles));
  if (!figure) return fitOf(tiles, corrected(expected, call, figures), gpu);
  const { bytes, registers } = figure;
  const footprint: Footprint = {
    ...{ bytes, low: bytes, high: bytes, registers, tensorMemory: expected.tensorMemory },
    ...{ basis: 'compiler', buffers: buffersFor(kernel, bytes), doubts: [] },
  };
  return fitOf(tiles, footprint, gpu);
}

/** A compiler's figure outside the expected range shows that the call has more to it than is known. */
function corrected(expected: Footprint, call: TileCall, figures: CompilerFigure[]): Footprint {
  const ratios = figures.flatMap(({ target, tiles, bytes }) => {
    const { low, high, bytes: likely } = footprintOf({ call, target, tiles });
    return bytes < low || bytes > high ? [bytes / likely] : [];
  });
  if (ratios.length === 0) return expected;
  return {
    ...expected,
    basis: 'model',
    low: Math.floor(expected.low * Math.min(1, ...ratios)),
    high: Math.ceil(expected.high * Math.max(1, ...ratios)),
    doubts: [
      ...expected.doubts,
      "The compiler's figure for this call is not what was expected, so the range is wider by as much.",
    ],
  };
}

export function fitOf(tiles: Tiles, footprint: Footprint, gpu: Gpu): Fit {
  const { bytes, registers, tensorMemory } = footprint;
  const limit = gpu.limits.sharedPerBlock;
  const shared = within(footprint, limit);
  const tensor = tensorMemory ? within(tensorMemory, TENSOR_MEMORY_COLUMNS) : true;
  const isTensors = shared === true ? tensor !== true : shared === null && tensor === false;
  const fits = isTensors ? tensor : shared;
  // A borderline kernel's occupancy is what it gets if it launches.
  const sharedBytes = shared === null ? Math.min(bytes, limit) : bytes;
  return {
    ...{ tiles, footprint, fits },
    exceeds: fits ? undefined : isTensors ? 'tensor memory' : 'shared memory',
    occupancy: occupancyOf({ warps: tiles.num_warps, sharedBytes, registers }, gpu),
  };
}

/** Triton refuses only what is larger than the limit. */
function within({ low, high }: Pick<Footprint, 'low' | 'high'>, limit: number): boolean | null {
  return high <= limit ? true : low > limit ? false : null;
}
