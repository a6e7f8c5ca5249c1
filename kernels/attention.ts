/** The interface that the WGSL kernels and the float64 reference share. */

export type Floats = Float32Array | Float64Array;

/** A bias this low is meant to mask a key. The probe uses the same value. */
export const HIDING_BIAS = -1000;

/** Added to the scores. -Infinity hides a key outright. */
export interface Bias {
  values: Floats;
  /** `keys`, or 0 when every query shares one row. */
  rowStride: number;
  wantsGradient?: boolean;
}

/** Masking and score options that are not given as tensors. */
export interface Form {
  causal: boolean;
  /** Where the diagonal starts, for causality, the window and ALiBi. The default is top-left. */
  corner?: 'top-left' | 'bottom-right';
  /** How many keys a query sees on each side of the diagonal. */
  window?: { before: number; after: number };
  /** A scaled product s becomes softCap * tanh(s / softCap), before any bias. */
  softCap?: number;
  /** Sequence i has the rows from offset i up to offset i + 1, and a diagonal of its own. */
  packing?: { queryOffsets: number[]; keyOffsets: number[] };
}

/** One head of one sample. Matrices are dense and row-major. */
export interface Head extends Form {
  queries: number;
  keys: number;
  headDim: number;
  valueDim: number;
  scale: number;
  q: Floats;
  k: Floats;
  v: Floats;
  bias?: Bias;
  /** A score loses this much for each key between it and the diagonal. */
  alibiSlope?: number;
  /** A score with no key or value, which every query that sees a key has in its softmax. */
  sink?: number;
  /** The size of a block, and a row-major matrix with 0 for each block that is hidden. */
  blocks?: { queries: number; keys: number; visible: ArrayLike<number> };
  /** `keep` is queries by keys, with 0 for each weight that was dropped. */
  dropout?: { probability: number; keep: ArrayLike<number> };
  /** Without it, only the forward pass runs. */
  gradOut?: Floats;
}

export interface Gradients {
  dq: Floats;
  dk: Floats;
  dv: Floats;
  /** Laid out like the bias, where that wants it. */
  dbias?: Floats;
}

/**
 * Row maximum and sum stay apart: their usual merge, a logsumexp, is what large scores break.
 * Both count a sink. A row with no visible key has a sum of 0, and zeros for its output and gradients.
 */
export interface Replay {
  out: Floats;
  rowMax: Floats;
  rowSum: Floats;
  gradients?: Gradients;
}

export interface Range {
  start: number;
  end: number;
}

/**
 * Part of an axis, cut into bins. `bin` is a power of two that divides `start`, and also `end`
 * unless the axis ends there.
 */
export interface Binned extends Range {
  bin: number;
}

/** Part of the query-by-key grid, cut into tiles. */
export type View = Record<'queries' | 'keys', Binned>;

export const MEASURES = ['score', 'mass', 'entropy', 'scoreGradient', 'visible'] as const;

/**
 * For each tile: its largest `score`, or -Infinity if it is all hidden; the sums of p (`mass`) and
 * of -p ln p (`entropy`); the `scoreGradient` of greatest size; and how many cells are `visible`.
 */
export type Measures = Record<(typeof MEASURES)[number], Float64Array>;

export interface Statistics {
  /** Row-major. */
  tiles: Measures;
  /** For each of the view's queries, over the view's keys. */
  rows: Measures;
}

export interface Kernels {
  replay(heads: Head[]): Promise<Replay[]>;
  statistics(head: Head, view: View): Promise<Statistics>;
}
