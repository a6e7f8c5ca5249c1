/** The loops of a FlexAttention kernel, and which instructions Triton picks for their products. */
import { powerOfTwo } from '../../multiples';
import { flexRelease } from '../releases';
import { ELEMENT_BYTES, type FlexKernel, isForward, type TileCall } from '../types';

/**
 * `fma`: no tensor cores. `mma`: operands in registers. `wgmma` (Hopper) and `tcgen05` (Blackwell):
 * operands read from shared memory while the warps go on. `mfma`: AMD's matrix cores.
 */
export type Engine = 'fma' | 'mma' | 'wgmma' | 'tcgen05' | 'mfma';

export interface Loop {
  /** What it accumulates. */
  result: 'out' | 'dQ' | 'dKV';
  call: TileCall;
  engine: Engine;
  /** Triton's minor version: 6 for 3.6. */
  triton: number;
  /** NVIDIA's compute capability, as in 86. Zero for AMD. */
  capability: number;
  /** Rows of the tile that stays, and of those that stream past it. */
  held: number;
  streamed: number;
  /** Rounded up to a power of two. */
  qkDim: number;
  vDim: number;
  /** Bytes of an operand's element in shared memory. */
  element: number;
  stages: number;
  warps: number;
}

export const lanesOf = ({ capability, warps }: Loop): number => warps * (capability ? 32 : 64);

/** Under `mma` the warps share out the longer side of a chain's result, which is `dim` wide. */
export const splitsColumns = ({ engine, held, warps }: Loop, dim: number): boolean =>
  engine === 'mma' && held < dim && warps > 1;

export const readsInPlace = ({ engine }: Loop): boolean =>
  engine === 'wgmma' || engine === 'tcgen05';

/** The kernel then checks the bounds of its loads. */
export const isRagged = ({ queries, keys, isDynamic }: TileCall): boolean =>
  isDynamic === true || queries % 128 !== 0 || keys % 128 !== 0;

export function alignmentOf(loop: Loop, bytes: number, isOperand: boolean): number {
  if (loop.triton < 3) return bytes > 256 ? 1024 : 8;
  return isOperand && readsInPlace(loop) ? 1024 : 16;
}

function engineOf(loop: Pick<Loop, 'call' | 'triton' | 'capability' | 'held' | 'warps'>): Engine {
  const { call, triton, capability, held, warps } = loop;
  if (capability === 0) return 'mfma';
  if (call.dtype === 'f32' && !(call.tf32 && capability >= 80)) return 'fma';
  // Triton 3.3 dropped the tensor cores of Volta and Turing.
  if (capability < 80 && triton >= 3) return 'fma';
  // A warp group is four warps and takes 64 rows at a time.
  if (held < 64 || warps < 4) return 'mma';
  if (capability === 90) return 'wgmma';
  return capability >= 100 && capability < 120 && warps <= 8 && triton >= 3 ? 'tcgen05' : 'mma';
}

/** In the order of the kernel's text. */
export function loopsOf({ call, target, tiles }: FlexKernel): Loop[] {
  const triton = Number(flexRelease(call.torch).triton.split('.')[1]);
  const capability = Number(/^sm_(\d+)/.exec(target)?.[1] ?? 0);
  const warps = tiles.num_warps;
  const loop = (result: Loop['result'], held: number, streamed: number): Loop => {
    const engine = engineOf({ call, triton, capability, held, warps });
    return {
      result,
      call,
      engine,
      triton,
      capability,
      held,
      streamed,
      qkDim: powerOfTwo(call.qkDim),
      vDim: powerOfTwo(call.vDim),
      // Without tensor cores, 16-bit operands are widened first.
      element: engine === 'fma' ? 4 : ELEMENT_BYTES[call.dtype],
      // Copies that run ahead came with Ampere, and to AMD with Triton 3.2.
      stages: (capability ? capability >= 80 : triton >= 2) ? tiles.num_stages : 1,
      warps,
    };
  };
  return isForward(tiles)
    ? [loop('out', tiles.BLOCK_M, tiles.BLOCK_N)]
    : [loop('dQ', tiles.BLOCK_M2, tiles.BLOCK_N2), loop('dKV', tiles.BLOCK_N1, tiles.BLOCK_M1)];
}
