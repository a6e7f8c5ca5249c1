import { GRID_TOO_LARGE } from '../../errors/cuda';
import { type KnownError, mayBeAttention, notAttention } from './known-error';

const SHARED = { code: 'launch-limit', title: 'a grid dimension passes 65,535' } as const;
const SPLIT = 'Split the batch over calls of at most 65,535, and concatenate the outputs.';

export const launchFailure: KnownError = {
  signature: GRID_TOO_LARGE,

  explain(sighting) {
    if (sighting.match[0].startsWith('Efficient')) {
      const message =
        'The batch is over 65,535, as with attention over windows or pixels. The efficient backend then splits it by itself, but not with dropout.';
      return { causes: [{ ...SHARED, message, fix: `${SPLIT} Or turn attention's dropout off.` }] };
    }
    if (!mayBeAttention(sighting)) return notAttention(sighting);
    const message =
      'Attention kernels put samples and heads in grid dimensions that hold 65,535 blocks. Attention over windows or pixels passes that.';
    return {
      causes: [{ ...SHARED, message, fix: SPLIT }],
      doubt:
        'An empty batch gives the same error, and a GPU can report one late, from an earlier operation.',
      check: "A check decides it, from the call's shapes.",
    };
  },
};
