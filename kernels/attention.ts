/** The interface that the WGSL kernels and the float64 reference share. */

export type Floats = Float32Array | Float64Array;

/** A bias this low is meant to hide a key. The probe uses the same value. */
export const HIDING_BIAS = -1000;

/** Added to the scores. -Infinity hides a key outright. */
export interface Bias {
  values: Floats;
  /** `keys`, or 0 when every query shares one row. */
  rowStride: number;
}

/** One head of one sample. Matrices are dense and row-major. */
export interface Head {
  queries: number;
  keys: number;
  headDim: number;
  valueDim: number;
  scale: number;
  /** Query i sees keys 0 to i: PyTorch's top-left corner. */
  causal: boolean;
  q: Floats;
  k: Floats;
  v: Floats;
  bias?: Bias | undefined;
  /** Without it, only the forward pass runs. */
  gradOut?: Floats | undefined;
}

export interface Gradients {
  dq: Floats;
  dk: Floats;
  dv: Floats;
}

/**
 * Row maximum and sum stay apart: their usual merge, a logsumexp, is what large scores break.
 * A row with no visible key has a sum of 0, and zeros for its output and gradients.
 */
export interface Replay {
  out: Floats;
  rowMax: Floats;
  rowSum: Floats;
  gradients?: Gradients | undefined;
}

export interface Kernels {
  replay(head: Head): Promise<Replay>;
}

/** Multiply-adds in a forward and backward pass, near enough to plan by. */
export function workOf({ queries, keys, headDim, valueDim, causal }: Head): number {
  const side = Math.min(queries, keys);
  const pairs = causal ? side * (queries - side / 2) : queries * keys;
  return pairs * 3 * (headDim + valueDim);
}
