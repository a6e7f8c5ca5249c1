/** What decides a kernel's tiles and its shared memory. */

export const DIRECTIONS = ['forward', 'backward'] as const;
export type Direction = (typeof DIRECTIONS)[number];

export const TILE_DTYPES = ['bf16', 'f16', 'f32'] as const;
export type TileDtype = (typeof TILE_DTYPES)[number];
export const ELEMENT_BYTES: Record<TileDtype, number> = { bf16: 2, f16: 2, f32: 4 };

/** A tensor that `score_mod` or `mask_mod` reads. Those indexed by batch or head alone cost nothing. */
export interface Captured {
  by: 'pair' | 'query' | 'key';
  /** The size of one element. */
  bytes: number;
  learned?: boolean;
  /** It is read by a computed index, or across its rows, and so is pipelined in another way. */
  isScattered?: boolean;
}

/** A document mask reads an int64 for each query and each key. */
export const DOCUMENT_IDS = (['query', 'key'] as const).map((by): Captured => ({ by, bytes: 8 }));

/** What a length is taken to be where none is given. */
export const USUAL_LENGTH = 1024;
export const LONGEST = 2 ** 24;
export const WIDEST = 4096;

export type KernelOptions = Record<string, number | boolean | string>;

export interface TileCall {
  /** As `torch.__version__` gives it. Absent means the newest release in the data. */
  torch?: string;
  dtype: TileDtype;
  qkDim: number;
  vDim: number;
  queries: number;
  keys: number;
  captured: Captured[];
  /** The block mask's, by query and key. Absent without one. */
  blockSize?: [number, number];
  /** The lengths are symbolic, so the compiler cannot assume alignment. */
  isDynamic?: boolean;
  /** Compiled with `dynamic=True`, so the batch and the mask's block size are symbolic too. */
  isFullyDynamic?: boolean;
  /** Query heads for each key head. Only the decoding kernel's tiles depend on it. */
  groupSize?: number;
  /** float32 products may use TF32. */
  tf32?: boolean;
  maxAutotune?: boolean;
  /** FlashAttention-2 picks its tiles by these two. */
  causal?: boolean;
  dropout?: boolean;
  /** As the user gave them, prefixes included. */
  options: KernelOptions;
}

interface Launch {
  num_stages: number;
  num_warps: number;
}

export interface ForwardTiles extends Launch {
  BLOCK_M: number;
  BLOCK_N: number;
}

/** Phase 1 holds N1 keys and streams M1 queries. Phase 2 holds M2 queries and streams N2 keys. */
export interface BackwardTiles extends Launch {
  BLOCK_M1: number;
  BLOCK_N1: number;
  BLOCK_M2: number;
  BLOCK_N2: number;
}

export type Tiles = ForwardTiles | BackwardTiles;

export const isForward = (tiles: Tiles): tiles is ForwardTiles => 'BLOCK_M' in tiles;

export interface FlexKernel {
  call: TileCall;
  /** As in sm_86 or gfx942. */
  target: string;
  tiles: Tiles;
}

export interface SharedBuffer {
  name: 'Q' | 'K' | 'V' | 'dO' | 'P' | 'dS' | 'bias' | 'rows' | 'scratch';
  bytes: number;
  /** Which copy of a pipelined buffer, from 1. Absent for one that is held once. */
  stage?: number;
}

export interface Footprint {
  bytes: number;
  /** The range in which the compiler's figure lies. Both equal `bytes` where that is known. */
  low: number;
  high: number;
  /**
   * The `compiler`'s figure in the user's process, a `recorded` compile of this very
   * configuration, the `model`, or arithmetic on a hand-written kernel's `source`.
   */
  basis: 'compiler' | 'recorded' | 'model' | 'source';
  /** What is live at the peak. They add up to `bytes`. */
  buffers: SharedBuffer[];
  /** Registers per thread, if a full compile gave them. */
  registers?: number;
  /** Blackwell's second limit, in columns. */
  tensorMemory?: { low: number; high: number };
  /** Whole sentences on why the range is wider than usual. */
  caveats: string[];
}

/** Why the compiler would build no kernel, whatever the memory. */
export interface Refusal {
  /** `illegal`: the options break a rule. `discarded`: the release drops every candidate itself. */
  kind: 'illegal' | 'discarded';
  /** A whole sentence that names the rule, with this call's numbers. */
  rule: string;
  /** A full sentence that says how to meet the rule. */
  fix: string;
  /** PyTorch does not check this rule. Triton fails, or the kernel is wrong or cannot launch. */
  isUnchecked?: boolean;
}

/** What Inductor would try to compile. */
export type Choice =
  | { refusal: Refusal; /** The tiles that it refused, where it got that far. */ tiles?: Tiles }
  | {
      /** The default first. More than one only under max-autotune, where any that fits will do. */
      candidates: Tiles[];
      /** A short query goes to the decoding kernel, whose tiles and memory are not modelled. */
      isDecoding: boolean;
      /** The options ask for this `BACKEND`, which is not Triton. The candidates are not used. */
      otherBackend?: string;
      /** Full sentences, for example about options that this release ignores. */
      remarks: string[];
    };

/** What the compiler made of a call in the user's own process. */
export interface CompilerFigure {
  target: string;
  tiles: Tiles;
  bytes: number;
  registers?: number;
}

export const DTYPES_IN_TORCH: Partial<Record<string, TileDtype>> = {
  bfloat16: 'bf16',
  float16: 'f16',
  float32: 'f32',
};
