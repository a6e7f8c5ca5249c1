/** Fixes and consequences that several rules share. */
import type { FindingCode } from '../../../protocol/report';

/** What memory that was misread, or never written, can look like. */
export const EFFECTS_OF_MISREAD_MEMORY: FindingCode[] = [
  'wrong-output',
  'wrong-gradient',
  'masked-row',
  'logit-range',
  'half-overflow',
];

export const SHRINK_SCORES =
  'Keep scores small: normalise the input of attention (norm_first=True in a Transformer layer, and standardised data) or q and k themselves, and lower the learning rate if they grow in training.';

export const USE_MATH_BACKEND =
  'As a stopgap, sdpa_kernel(SDPBackend.MATH) keeps the softmax and has nothing to rebuild.';

export const CHECK_MASK =
  'An additive mask hides a key with a large negative value: check its sign and size, or pass a boolean mask.';

export const WIDEN_DTYPE = 'Run attention in bfloat16 or float32, or scale the loss down.';

export const UNMASK =
  'Let every query see at least one key: in self-attention, unmask the diagonal.';

export const AVOID_FINITE_FILL = `${UNMASK} Or pass a boolean mask, for which PyTorch gives such rows zeros.`;

export const SHRINK_TILES =
  'Lower num_stages, since each stage holds another copy of the streamed tiles, or halve a block size.';
