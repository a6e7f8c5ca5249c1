/** The flash-attn package has one kernel, and words each refusal differently. */
import { REFUSED_FOR } from '../../errors/flash-attn';
import { fixesFor, type KnownError, type Reason } from './known-error';

const USE_SDPA = 'scaled_dot_product_attention (attn_implementation="sdpa" in transformers)';

const REASONS: Reason[] = [
  {
    pattern: REFUSED_FOR.gpu,
    fix: `On a T4 or a V100, use ${USE_SDPA}, whose efficient backend runs there.`,
  },
  {
    pattern: REFUSED_FOR.dtype,
    fix: 'Run the call under autocast, or cast q, k and v to bfloat16. A float32 norm or rotary table can promote them on the way.',
  },
  { pattern: REFUSED_FOR.headDim, fix: `Use more heads of a smaller dimension, or ${USE_SDPA}.` },
  { pattern: REFUSED_FOR.backwardHeadDim, fix: `Use a smaller head dimension, or ${USE_SDPA}.` },
];

export const flashAttnRefusal: KnownError = {
  signature: new RegExp(
    `FlashAttention (?:${REASONS.map(({ pattern }) => pattern.source).join('|')})`,
  ),

  explain: ({ match: [words] }) => ({
    causes: [
      {
        code: 'no-backend',
        title: 'flash-attn refuses the call',
        message: `${words}, and it has no other kernel to fall back on.`,
        fix: fixesFor(REASONS, words).join(' '),
      },
    ],
  }),
};
