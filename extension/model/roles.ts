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

export type NamedTensor = (typeof COMPARED_TENSORS)[number] | 'mask' | 'keep';
