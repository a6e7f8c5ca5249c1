import { MASK_WITH_CAUSAL } from '../../errors/pytorch';
import type { KnownError } from './known-error';

export const maskWithCausal: KnownError = {
  signature: MASK_WITH_CAUSAL,

  explain: () => ({
    causes: [
      {
        code: 'no-backend',
        title: 'a mask is given together with is_causal',
        message:
          'The backend takes attn_mask or is_causal, and not both. Some fused kernels have taken both, so the same code can work on another device or release.',
        fix: 'Put the triangle into the mask, as in mask & torch.ones(queries, keys, dtype=torch.bool).tril(), and pass is_causal=False.',
      },
    ],
  }),
};
