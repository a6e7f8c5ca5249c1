import { HALF_FILL } from '../../errors/pytorch';
import { callIn } from '../log/frames';
import { type KnownError, mayBeAttention, notAttention, uncertaintyIfNear } from './known-error';

export const halfFill: KnownError = {
  signature: HALF_FILL,

  explain(occurrence) {
    const isMasking = callIn(occurrence.site).some(({ source }) => /mask/i.test(source));
    if (!mayBeAttention(occurrence) || !isMasking) return notAttention(occurrence);
    return {
      causes: [
        {
          code: 'half-overflow',
          title: "the mask's fill does not fit float16",
          message:
            "The mask's fill value, such as -1e9, overflows float16. The scores are float16, whose largest value is 65504.",
          fix: 'Fill with torch.finfo(scores.dtype).min, or with -inf if every query sees a key.',
        },
      ],
      uncertainty: uncertaintyIfNear(occurrence),
    };
  },
};
