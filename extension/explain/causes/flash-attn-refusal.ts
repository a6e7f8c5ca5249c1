/** The flash-attn package has one kernel, and words each refusal differently. */
import { fixesFor, type KnownError, type Reason } from './known-error';

const USE_SDPA = 'scaled_dot_product_attention (attn_implementation="sdpa" in transformers)';

const REASONS: Reason[] = [
  {
    pattern: /only supports Ampere GPUs or newer/,
    fix: `On a T4 or a V100, use ${USE_SDPA}, whose efficient backend runs there.`,
  },
  {
    pattern: /only supports? fp16(?:,| and) bf16(?:, and \w+)? data type/,
    fix: 'Run the call under autocast, or cast q, k and v to bfloat16. A float32 norm or rotary table can promote them on the way.',
  },
  {
    pattern: /(?:forward |backward )?only supports head dimension at most \d+/,
    fix: `Use more heads of a smaller dimension, or ${USE_SDPA}.`,
  },
  {
    pattern: /backward for head dim > \d+ (?:with dropout )?requires [\w/]+ or [\w/]+/,
    fix: `Use a smaller head dimension, or ${USE_SDPA}.`,
  },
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
