import { GRID_TOO_LARGE } from '../../errors/cuda';
import { doubtOfPlace, type KnownError, mayBeAttention } from './known-error';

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
    const size = mayBeAttention(occurrence)
      ? 'The batch size or the number of heads'
      : 'A size that the kernel spreads over its grid, such as the batch,';
    const message = `${size} is over 65,535, the limit of a CUDA grid dimension. Attention over windows or pixels often exceeds it.`;
    return {
      causes: [{ ...SHARED, message, fix: SPLIT }],
      uncertainty:
        `An empty batch gives the same error, and a GPU can report one late, from an earlier operation. ${doubtOfPlace(occurrence) ?? ''}`.trim(),
      check: "A check decides it, from the call's shapes.",
    };
  },
};
