import { HALF_FILL } from '../../errors/pytorch';
import { callIn } from '../log/frames';
import { doubtIfNear, type KnownError, mayBeAttention, notAttention } from './known-error';

export const halfFill: KnownError = {
  signature: HALF_FILL,

  explain(sighting) {
    const isMasking = callIn(sighting.site).some(({ source }) => /mask/i.test(source));
    if (!mayBeAttention(sighting) || !isMasking) return notAttention(sighting);
    return {
      causes: [
        {
          code: 'half-overflow',
          title: "the mask's fill does not fit float16",
          message:
            'The scores are float16, which ends at 65504, and the value that masks them, such as -1e9, is beyond that.',
          fix: 'Fill with torch.finfo(scores.dtype).min, or with -inf if every query sees a key.',
        },
      ],
      doubt: doubtIfNear(sighting),
    };
  },
};
