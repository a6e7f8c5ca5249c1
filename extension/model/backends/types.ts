/** What the backend rules are asked, and what they answer. */
import type { TensorLayout } from '../strides';
import type { VariantOptions } from '../variant';

/** An attention call without its values. Tensors are in (..., sequence, dim) order. */
export interface CallForm {
  tensors: Record<'q' | 'k' | 'v', TensorLayout> & {
    [Role in 'mask' | 'out' | 'gradOut']?: TensorLayout;
  };
  causal: boolean;
  dropout: number;
  /** enable_gqa, or a library that groups heads unasked. */
  grouped?: boolean;
  /** The inputs that require a gradient. Empty under no_grad. */
  learned: ('q' | 'k' | 'v' | 'mask')[];
  /** What sdpa_kernel left switched on. Absent means everything. */
  enabled?: string[];
  deterministic?: boolean;
  variant?: VariantOptions & { alibiSlopes?: number[] };
  /** Items of several lengths. The shapes then hold the number of items and the longest. */
  ragged?: {
    layout: 'strided' | 'jagged' | 'cu_seqlens';
    /** As is_contiguous() says of q, k and v together; of jagged ones, with their rows first. */
    isContiguous: boolean;
    shortest: { query: number; key: number };
  };
}

/** As each library reports it. Absent where it was not loaded. */
export interface Versions {
  torch?: string;
  flashAttn?: string;
  xformers?: string;
}

export type KernelId =
  | 'flash'
  | 'efficient'
  | 'cudnn'
  | 'cpu-flash'
  | 'math'
  | 'flash-attn'
  | 'flash-attn-rocm'
  | 'xformers-flash'
  | 'xformers-cutlass';

export type Role = keyof CallForm['tensors'];

/** A change to a call, as data. `edited` applies it. */
export type Edit =
  | { kind: 'cast'; roles: Role[]; dtype: string }
  /** Into fresh contiguous storage, whose rows are a multiple of `rowMultiple` long. */
  | { kind: 'copy'; roles: Role[]; rowMultiple?: number }
  | { kind: 'pad-dims'; dim: number; valueDim: number }
  /** To (batch, head, sequence, dim). */
  | { kind: 'four-axes' }
  /** k and v get q's heads, and all three one batch size. */
  | { kind: 'expand-inputs' }
  | { kind: 'expand-mask' }
  | { kind: 'match-grad-output' }
  /** One of the smaller calls that replace this one. */
  | { kind: 'split'; axis: 'batch' | 'heads'; most: number }
  | { kind: 'into-mask'; feature?: 'causal' | 'window' | 'alibiSlopes' }
  | { kind: 'set'; fields: Partial<Omit<CallForm, 'tensors'>> };

/** A rule that a call breaks. */
export interface Violation {
  /** Stable, as in "head-dim-multiple". */
  rule: string;
  /** `refuses` before it runs, `fails` at launch or with a wrong index, or `copies` and goes on. */
  effect: 'refuses' | 'fails' | 'copies';
  /** With this call's figures: "the head dimension, 43, is not a multiple of 8". */
  reason: string;
  /** The smallest change that meets the rule, as a sentence. */
  change: string;
  /** The same change as data. Absent where it takes other hardware, or another computation. */
  edit?: Edit;
  /** The upstream file and the releases in which the rule was found. */
  source: string;
  /** For a rule of size: which kind, the call's figure and the most that is allowed. */
  limit?: { kind: 'grid' | 'index'; value: number; most: number };
}

export interface PassVerdict {
  /** `unknown` where the release, the GPU or a rule is not known, and `why` says which. */
  state: 'takes' | 'refuses' | 'fails' | 'unknown';
  breaches: Violation[];
  why?: string;
  /** For an unchecked release, where `breaches` is empty: the nearest checked release's verdict. */
  nearest?: PassVerdict;
}

export interface BackendRow {
  id: KernelId;
  library: 'torch' | 'flash-attn' | 'xformers';
  name: string;
  /** The release whose rules were applied, and whether that is the script's own. */
  version: { text: string; basis: 'installed' | 'assumed' | 'unknown' };
  forward: PassVerdict;
  /** Forward and backward, as in training, whether or not the call had gradients. */
  backward: PassVerdict;
  /** Disabled by sdpa_kernel. The verdicts still say what the backend would do. */
  isSwitchedOff: boolean;
  /** Its library would choose it for the call as it was made. */
  isPicked: boolean;
}

export interface BackendTable {
  /** A GPU's name, or "CPU". */
  device: string;
  rows: BackendRow[];
  notes: string[];
}
