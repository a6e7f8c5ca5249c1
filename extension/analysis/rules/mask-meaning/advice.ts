import type { FindingCode } from '../../../protocol/report';
import type { Detection } from '../rule';

export const LEAST_LEAK = 0.01;
/** A fill this low hides a key from scores of any ordinary size. */
export const ORDINARY_FILL = -30;

/** A wrong mask may also leave a query with no key, or make the scores huge. */
export const MASK_CONSEQUENCES: FindingCode[] = ['masked-row', 'logit-range', 'half-overflow'];

export const WRONG_MASK: Pick<Detection, 'code' | 'severity' | 'causes'> = {
  code: 'mask-meaning',
  severity: 'warning',
  causes: MASK_CONSEQUENCES,
};

/** The two conventions, between which most masks are inverted. */
export const CONVENTIONS =
  'True means "attend" for scaled_dot_product_attention, but "hide" for nn.MultiheadAttention, the Transformer layers and masked_fill.';
