/** Whether one configuration fits one GPU, on the best evidence that there is. */
import { compilesAlike, type Gpu } from '../gpus';
import { buffersFor, exactFootprint, footprintOf } from './estimate';
import { TENSOR_MEMORY_COLUMNS } from './formula/tensor-memory';
import { type Occupancy, occupancyOf } from './occupancy';
import { shorthandOf } from './sides';
import type { CompilerFigure, FlexKernel, Footprint, TileCall, Tiles } from './types';

export interface Fit {
  tiles: Tiles;
  footprint: Footprint;
  /** Null where the limit lies inside the footprint's range. */
  fits: boolean | null;
  /** The limit that it passes, or may pass. */
  exceeds?: 'shared memory' | 'tensor memory';
  occupancy: Occupancy;
}

export const sameTiles = (one: Tiles, other: Tiles): boolean =>
  shorthandOf(one) === shorthandOf(other);

/** `figures` must come from compiles of this same call. */
export function flexFit(
  call: TileCall,
  gpu: Gpu,
  tiles: Tiles,
  figures: CompilerFigure[] = [],
): Fit {
  const precision = call.options.FLOAT32_PRECISION as string | undefined;
  const tf32 = precision === undefined ? call.tf32 : precision !== "'ieee'";
  const kernel = { call: { ...call, tf32 }, target: gpu.target, tiles };
  const expected = expectedOf(kernel);
  const same = figures.filter((each) => sameTiles(each.tiles, tiles));
  const own = same.find(({ target }) => target === gpu.target);
  const figure = own ?? same.find(({ target }) => compilesAlike(target, gpu.target));
  if (!figure) return fitOf(tiles, corrected(expected, kernel.call, figures), gpu);
  const footprint = exactFootprint(figure.bytes, 'compiler', buffersFor(kernel, figure.bytes));
  const { tensorMemory } = expected;
  return fitOf(tiles, { ...footprint, registers: own?.registers, tensorMemory }, gpu);
}

/** A scattered tensor costs anything from nothing to what a dense one does. */
function expectedOf(kernel: FlexKernel): Footprint {
  const dense = footprintOf(kernel);
  if (!kernel.call.captured.some(({ isScattered }) => isScattered)) return dense;
  const bare = footprintOf({ ...kernel, call: { ...kernel.call, captured: [] } });
  return {
    ...dense,
    basis: 'model',
    registers: undefined,
    low: Math.min(bare.low, dense.low),
    high: Math.max(bare.high, dense.high),
    caveats: [
      ...dense.caveats,
      'A captured tensor is read by a computed or strided index, which is not modelled: the range runs from none of its cost to that of a dense one.',
    ],
  };
}

/**
 * A compiler figure outside the expected range means that the model misses something, so widen it.
 */
function corrected(expected: Footprint, call: TileCall, figures: CompilerFigure[]): Footprint {
  const ratios = figures.flatMap(({ target, tiles, bytes }) => {
    const { low, high, bytes: likely } = expectedOf({ call, target, tiles });
    return bytes < low || bytes > high ? [bytes / likely] : [];
  });
  if (ratios.length === 0) return expected;
  return {
    ...expected,
    basis: 'model',
    low: Math.floor(expected.low * Math.min(1, ...ratios)),
    high: Math.ceil(expected.high * Math.max(1, ...ratios)),
    caveats: [
      ...expected.caveats,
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
    tiles,
    footprint,
    fits,
    exceeds: fits ? undefined : isTensors ? 'tensor memory' : 'shared memory',
    occupancy: occupancyOf({ warps: tiles.num_warps, sharedBytes, registers }, gpu),
  };
}

/** Triton refuses only what is larger than the limit. */
function within({ low, high }: Pick<Footprint, 'low' | 'high'>, limit: number): boolean | null {
  return high <= limit ? true : low > limit ? false : null;
}
