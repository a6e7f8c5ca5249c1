/** Kernels on which the compiler itself died, widened to all that share the likely cause. */
import { type Loop, loopsOf } from './formula-loop';
import type { FlexKernel } from './types';

function crashes({
  result,
  call,
  engine,
  triton,
  held,
  warps,
  stages,
  qkDim,
  vDim,
}: Loop): boolean {
  // Triton 3.1 cannot convert the scores when the second warp group has no rows of its own.
  if (triton === 1 && engine === 'wgmma')
    return held < 16 * warps && (result === 'out' || call.isDynamic === true);
  if (triton === 2 && engine === 'mfma') return stages === 2 && call.blockSize !== undefined;
  // Triton 3.4 fails to hoist these accumulators out of the loop.
  if (triton === 4 && engine === 'tcgen05')
    return result === 'dKV' && held === 64 && Math.max(qkDim, vDim) >= 256;
  return false;
}

export const isKnownToCrash = (kernel: FlexKernel): boolean => loopsOf(kernel).some(crashes);
