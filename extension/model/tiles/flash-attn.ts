/** FlashAttention-2's tiles and shared memory, as its 2.8.4 source sets them. */
import type { Gpu } from '../gpus';
import { exactFootprint } from './estimate';
import { illegal } from './legality';
import { forwardTiles } from './sides';
import type { Direction, Footprint, Refusal, SharedBuffer, TileCall, Tiles } from './types';

const WIDTHS = [32, 64, 96, 128, 192, 256];
const ELEMENT = 2;
const KIB = 1024;

type Built = { tiles: Tiles; footprint: Footprint };

export function flashKernel(
  call: TileCall,
  gpu: Gpu,
  direction: Direction,
): Built | { refusal: Refusal } {
  const refuse = (rule: string, fix: string): { refusal: Refusal } => ({
    refusal: illegal(`FlashAttention-2 ${rule}.`, fix),
  });
  const width = WIDTHS.find((each) => each >= call.qkDim);
  const elsewhere = 'Use scaled_dot_product_attention, which picks another backend.';
  if ((gpu.capability ?? 0) < 80)
    return refuse(`needs sm_80 or newer, not ${gpu.target}`, elsewhere);
  if (call.dtype === 'f32')
    return refuse('takes 16-bit types only', 'Cast to bfloat16 or float16.');
  if (!width) return refuse(`takes head dims up to 256, not ${call.qkDim}`, elsewhere);
  if (call.vDim !== call.qkDim)
    return refuse("needs v's head dim to equal q's", 'Pad the narrower with zeros.');
  if (direction === 'forward') return forward(width, forwardShape(width, call, gpu));
  const shape = backwardShape(width, Boolean(call.dropout), gpu.limits.sharedPerBlock);
  return shape
    ? backward(width, shape)
    : refuse(
        'has no backward with dropout above head dim 192 in under 144 KiB of shared memory',
        'Turn attention dropout off.',
      );
}

type ForwardShape = [queries: number, keys: number, warps: number];

function forwardShape(width: number, { causal, dropout }: TileCall, gpu: Gpu): ForwardShape {
  const isSmallAmpere = gpu.capability === 86 || gpu.capability === 89;
  const { sharedPerBlock, sharedPerSm } = gpu.limits;
  switch (width) {
    case 32:
      return [128, 128, 4];
    case 64:
      return [128, dropout ? 64 : 128, 4];
    case 96:
      return [isSmallAmpere && causal ? 64 : 128, 64, 4];
    case 128:
      if (!dropout && isSmallAmpere && causal) return [64, 64, 4];
      return [128, dropout || isSmallAmpere ? 32 : 64, 4];
    case 192:
      return dropout ? [64, 64, 4] : [128, 64, 8];
    default:
      // The taller tile, unless two blocks of the square one share a multiprocessor.
      return sharedPerBlock >= 128 * KIB && sharedPerSm < 192 * KIB ? [128, 64, 8] : [64, 64, 4];
  }
}

interface BackwardShape {
  queries: number;
  keys: number;
  /** V moves to registers, and P and dS take its place. */
  isVInRegisters: boolean;
  queryStages: number;
}

function backwardShape(width: number, dropout: boolean, room: number): BackwardShape | undefined {
  const shape = (
    queries: number,
    keys: number,
    isVInRegisters: boolean,
    queryStages = 2,
  ): BackwardShape => ({ queries, keys, isVInRegisters, queryStages });
  const has = (kib: number): boolean => room >= kib * KIB;
  switch (width) {
    case 32:
      return shape(128, 128, !(dropout && has(104)));
    case 64:
      return has(144) ? shape(128, 128, false) : shape(64, 128, true);
    case 96:
      return shape(64, 128, !(dropout && has(116)));
    case 128:
      return has(144) ? shape(64, 128, false) : shape(64, 64, true);
    case 192:
      return has(136) ? shape(64, 64, false) : shape(64, 64, true, 1);
    default:
      if (has(144)) return shape(64, 64, false, has(176) ? 2 : 1);
      return dropout ? undefined : shape(64, 32, true, 1);
  }
}

function forward(width: number, [queries, keys, warps]: ForwardShape): Built {
  const row = width * ELEMENT;
  return {
    tiles: forwardTiles(queries, keys, 1, warps),
    footprint: exactly([
      { name: 'Q', bytes: queries * row },
      { name: 'K', bytes: keys * row },
      { name: 'V', bytes: keys * row },
    ]),
  };
}

/** One phase does it all: a block holds keys, and adds its share of dQ in global memory. */
function backward(width: number, shape: BackwardShape): Built {
  const { queries, keys, isVInRegisters, queryStages } = shape;
  const row = width * ELEMENT;
  const v: SharedBuffer = { name: 'V', bytes: keys * row };
  const scores = (['P', 'dS'] as const).map((name) => ({ name, bytes: queries * keys * ELEMENT }));
  const larger = v.bytes > 2 * scores[0].bytes ? [v] : scores;
  return {
    tiles: {
      BLOCK_M1: queries,
      BLOCK_N1: keys,
      BLOCK_M2: queries,
      BLOCK_N2: keys,
      num_stages: queryStages,
      num_warps: 8,
    },
    footprint: exactly([
      { name: 'K', bytes: keys * row },
      ...(isVInRegisters ? larger : [v, ...scores]),
      ...Array.from({ length: queryStages }, (_, at): SharedBuffer => ({
        name: 'Q',
        bytes: queries * row,
        ...(queryStages > 1 && { stage: at + 1 }),
      })),
      { name: 'dO', bytes: queries * row },
    ]),
  };
}

function exactly(buffers: SharedBuffer[]): Footprint {
  const bytes = buffers.reduce((sum, buffer) => sum + buffer.bytes, 0);
  return exactFootprint(bytes, 'source', buffers);
}
