import { GRID_TOO_LARGE } from '../../errors/cuda';
import { type KnownError, mayBeAttention, notAttention } from './known-error';

const SHARED = { code: 'launch-limit', title: 'a grid dimension exceeds 65,535' } as const;
const SPLIT = 'Split the batch over calls of at most 65,535, and concatenate the outputs.';

export const launchFailure: KnownError = {
  signature: GRID_TOO_LARGE,

  explain(occurrence) {
    if (occurrence.match[0].startsWith('Efficient')) {
      const message =
        'The batch is over 65,535, as with attention over windows or pixels. The efficient backend then splits it by itself, but not with dropout.';
      return { causes: [{ ...SHARED, message, fix: `${SPLIT} Or turn attention's dropout off.` }] };
    }
    if (!mayBeAttention(occurrence)) return notAttention(occurrence);
    const message =
      'The batch size or the number of heads is over 65,535, the limit of a CUDA grid dimension. Attention over windows or pixels often exceeds it.';
    return {
      causes: [{ ...SHARED, message, fix: SPLIT }],
      uncertainty:
        'An empty batch gives the same error, and a GPU can report one late, from an earlier operation.',
      check: "A check decides it, from the call's shapes.",
    };
  },
};
