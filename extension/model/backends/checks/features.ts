/** Checks of what a call asks for: masks, dropout, windows, ragged batches. */
import type { Check } from '../rule';
import type { Subject } from '../subject';
import { DISABLE_DROPOUT, PAD_ITEMS } from './changes';

export const noMask: Check = ({ mask }) =>
  mask && {
    reason: 'it takes no mask tensor',
    change: 'Use the causal flag for a causal mask, and a ragged batch for padding.',
  };

export const noLearnedMask: Check = ({ learned, call }) =>
  learned.includes('mask') && {
    reason: 'the mask requires a gradient, which it does not compute',
    change: 'Detach the mask, if it need not be trained.',
    edit: { kind: 'set', fields: { learned: call.learned.filter((role) => role !== 'mask') } },
  };

export const maskDtypeAmong =
  (dtypesOf: (subject: Subject) => string[]): Check =>
  (subject) => {
    const { mask, q } = subject;
    return (
      mask &&
      !dtypesOf(subject).includes(mask.dtype) && {
        reason: `the mask is ${mask.dtype}, and q is ${q.dtype}`,
        change: mask.dtype.includes('float')
          ? `Cast the mask to ${q.dtype}.`
          : `Make the mask a ${q.dtype} bias: 0 where a key is seen, and -inf where it is hidden.`,
        edit: { kind: 'cast', roles: ['mask'], dtype: q.dtype },
      }
    );
  };

export const noMaskWithCausal: Check = ({ mask, call }) =>
  mask &&
  call.causal && {
    reason: 'the call is causal and has a mask too',
    change: 'Put the causal triangle into the mask, and switch the flag off.',
    edit: { kind: 'into-mask', feature: 'causal' },
  };

export const noDropout: Check = ({ call }) =>
  call.dropout > 0 && {
    reason: `it has no dropout, and the call asks for ${call.dropout}`,
    ...DISABLE_DROPOUT,
  };

export const notDeterministic: Check = ({ call }) =>
  call.deterministic && {
    reason: 'it is not deterministic, and torch.use_deterministic_algorithms is on',
    change: 'Switch deterministic algorithms off around the call.',
    edit: { kind: 'set', fields: { deterministic: false } },
  };

export const diagonalFrom =
  (own: 'top-left' | 'bottom-right'): Check =>
  ({ corner, q, k }) =>
    corner !== undefined &&
    corner !== own && {
      reason: `with ${q.length} queries and ${k.length} keys, its diagonal is the ${own} one, not the ${corner}`,
      change:
        corner === 'top-left' && k.length > q.length
          ? `Pass only the first ${q.length} keys and values, if the others are hidden from every query.`
          : 'Use a backend that has this diagonal, or one that takes it as a mask.',
    };

const EXTRAS = { window: 'sliding window', alibiSlopes: 'ALiBi slopes' };

/** For a backend that can be given the same as a mask. */
export const onlyAsMask =
  (feature: keyof typeof EXTRAS): Check =>
  ({ call }) =>
    call.variant?.[feature] && {
      reason: `it takes no ${EXTRAS[feature]} of this kind`,
      change: `Build the ${EXTRAS[feature]} into a mask, for a backend that takes one.`,
      edit: { kind: 'into-mask', feature },
    };

export const arrivesIn =
  (feature: 'window' | 'alibiSlopes' | 'softCap', release: string): Check =>
  ({ call }) =>
    call.variant?.[feature] !== undefined && {
      reason: `this release has no ${{ ...EXTRAS, softCap: 'soft cap' }[feature]}`,
      change: `Use release ${release} or newer.`,
    };

export const noSoftCap: Check = ({ call }) =>
  call.variant?.softCap !== undefined && {
    reason: `it cannot cap the scores at ${call.variant.softCap}`,
    change: 'Use flex_attention with a score_mod, or flash-attn on an NVIDIA GPU.',
  };

export const noRagged: Check = ({ call }) =>
  call.ragged && { reason: 'it takes no ragged batch', ...PAD_ITEMS };

export const noCuSeqlens: Check = ({ call: { ragged } }) =>
  ragged?.layout === 'cu_seqlens' && {
    reason: 'scaled_dot_product_attention takes no cu_seqlens',
    change: 'Wrap q, k and v with torch.nested.nested_tensor_from_jagged.',
    edit: { kind: 'set', fields: { ragged: { ...ragged, layout: 'jagged' } } },
  };

export const noNested =
  (change: string): Check =>
  ({ call: { ragged } }) =>
    ragged &&
    ragged.layout !== 'cu_seqlens' && {
      reason: 'it takes no nested tensor',
      change,
      edit: { kind: 'set', fields: { ragged: { ...ragged, layout: 'cu_seqlens' } } },
    };

/** FlashAttention's backward tiles for wide heads fit only the largest shared memories. */
export const wideHeadFits =
  (isTooWide: (dim: number, hasDropout: boolean) => boolean): Check =>
  ({ q, v, call, device }) => {
    if (q.dim > 256 || !isTooWide(q.dim, call.dropout > 0)) return false;
    const reason = `${device} has too little shared memory to train at a head dimension of ${q.dim}`;
    if (!isTooWide(q.dim, false)) return { reason: `${reason} with dropout`, ...DISABLE_DROPOUT };
    if (isTooWide(256, call.dropout > 0))
      return { reason, change: 'Use more heads, of at most 192 each. That changes the model.' };
    return {
      reason,
      change: 'Pad q, k and v with zeros to 256, keep the scale, and slice the output back.',
      edit: { kind: 'pad-dims', dim: 256, valueDim: Math.max(256, v.dim) },
    };
  };
