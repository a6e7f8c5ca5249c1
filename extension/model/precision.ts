export const FLOAT_DTYPES = ['float64', 'float32', 'float16', 'bfloat16'] as const;
export type FloatDtype = (typeof FLOAT_DTYPES)[number];

export interface Precision {
  /** The gap between 1 and the next value. */
  epsilon: number;
  largest: number;
  /** Smaller results may be rounded or flushed to zero. */
  tiny: number;
}

const FLOAT32: Precision = { epsilon: 2 ** -23, largest: 3.4028234663852886e38, tiny: 2 ** -126 };

export const PRECISION: Record<FloatDtype, Precision> = {
  float64: { epsilon: 2 ** -52, largest: Number.MAX_VALUE, tiny: 2 ** -1022 },
  float32: FLOAT32,
  float16: { epsilon: 2 ** -10, largest: 65504, tiny: 2 ** -24 },
  bfloat16: { ...FLOAT32, epsilon: 2 ** -7 },
};

/** Attention kernels hold scores and the logsumexp in float32, even for 16-bit inputs. */
export function scoreDtype(dtype: FloatDtype): 'float32' | 'float64' {
  return dtype === 'float64' ? 'float64' : 'float32';
}

/** The gap between neighbouring values of `dtype` near `value`. */
export function spacingAt(value: number, dtype: FloatDtype): number {
  return value === 0 ? 0 : 2 ** Math.floor(Math.log2(Math.abs(value))) * PRECISION[dtype].epsilon;
}

/**
 * For comparisons that have no replay to derive a limit from, such as of two runs' inputs: a
 * relative difference that a whole model's rounding stays under.
 */
export const ERROR_FLOOR: Record<FloatDtype, number> = {
  float64: 1e-3,
  float32: 1e-3,
  float16: 1e-2,
  bfloat16: 5e-2,
};

/** The relative rounding of one value or sum. Never under float32's, in which the GPU replays. */
export function roundingOf(dtype: FloatDtype, terms: number): number {
  return PRECISION[dtype].epsilon + PRECISION.float32.epsilon * (1 + Math.sqrt(terms));
}
