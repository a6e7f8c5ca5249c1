/** The tensors of a call, and the runs of a comparison. */

export const QKV_GRADIENTS = ['dq', 'dk', 'dv'] as const;

export const GRADIENT_ROLES = [...QKV_GRADIENTS, 'dbias'] as const;

export const RUN_NAMES = ['A', 'B'] as const;

export const COMPARED_TENSORS = [
  'q',
  'k',
  'v',
  'out',
  'gradOut',
  'dq',
  'dk',
  'dv',
  'dbias',
] as const;

export type NamedTensor = (typeof COMPARED_TENSORS)[number] | 'mask' | 'sinks' | 'keep';

/** A place in a call's tensors. */
export interface Spot {
  sample: number;
  head: number;
  row: number;
  tensor: NamedTensor;
}

/** The names that parameters for q, k and v go by, in lower case. */
export const QKV_NAMES = {
  q: /^(x?q|q_(in|states)|quer(y|ies)(_(states|layer))?)$/,
  k: /^(x?k|k_(in|states)|keys?(_(states|layer))?)$/,
  v: /^(x?v|v_(in|states)|values?(_(states|layer))?)$/,
} as const;
