/** Kernels that crashed the compiler, generalised to all that share the likely cause. */
import { isRagged, type Loop, loopsOf } from './formula/loop';
import { findRecorded } from './recorded';
import type { FlexKernel } from './types';

function crashes(loop: Loop): boolean {
  const { result, call, engine, triton, capability, held, warps, stages, qkDim, vDim } = loop;
  // Triton 3.1 cannot convert the scores when the second warp group has no rows of its own.
  if (triton === 1 && engine === 'wgmma')
    return held < 16 * warps && (result === 'out' || call.isDynamic === true);
  // With a second loop or a peeled step, all but one such kernel crashed Triton 3.2.
  if (triton === 2 && engine === 'mfma')
    return stages === 2 && (call.blockSize !== undefined || isRagged(call));
  // Triton 3.2 cannot slice Volta's layout for a captured tensor.
  if (triton === 2 && engine === 'mma' && capability < 75)
    return call.captured.length > 0 && warps >= 4;
  // Triton 3.4 fails to hoist these accumulators out of the loop.
  if (triton === 4 && engine === 'tcgen05')
    return result === 'dKV' && held === 64 && Math.max(qkDim, vDim) >= 256;
  return false;
}

export const isKnownToCrash = (kernel: FlexKernel): boolean =>
  loopsOf(kernel).some(crashes) && !findRecorded(kernel);
