/** Estimates from a tensor's norm, for when its values were not kept. */
import type { Call } from '../capture/capture';
import type { Role, TensorFacts } from '../capture/schema';
import { sizeOf } from '../model/heads';
import { type FloatDtype, roundingOf } from '../model/precision';

export function rmsOf({ norm = NaN, shape }: TensorFacts): number {
  return norm / Math.sqrt(sizeOf(shape));
}

/**
 * In a one-hot row the true dQ and dK are zero, and a correct kernel leaves noise in their place.
 * This is its norm in a whole call, from typical rows.
 */
export function typicalNoise({ tensors, scale }: Call, role: Role, dtype: FloatDtype): number {
  const { q, k, v, gradOut } = tensors;
  const byRow = Math.abs(scale) * Math.sqrt(q.shape.at(-1) ?? 1);
  const factors: Partial<Record<Role, number>> = {
    dq: byRow * rmsOf(k),
    dk: byRow * rmsOf(q),
    dbias: 1,
  };
  const terms = 2 * (gradOut?.norm ?? 0) * rmsOf(v) * (factors[role] ?? 0);
  return roundingOf(dtype, v.shape.at(-1) ?? 1) * terms || 0;
}
