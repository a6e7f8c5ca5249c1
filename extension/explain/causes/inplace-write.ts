import { INPLACE_WRITE } from '../../errors/pytorch';
import { BY_HAND, type KnownError, notAttention, uncertaintyIfNear } from './known-error';

const FUSED = /Attention|Attn/;

export const inplaceWrite: KnownError = {
  signature: INPLACE_WRITE,

  explain(occurrence) {
    const { match, forward, proximity } = occurrence;
    const [, shape, maker = ''] = match;
    const saver = forward?.node ?? '';
    const isSaver =
      FUSED.test(saver) ||
      proximity === 'attention' ||
      (proximity === 'near' && BY_HAND.test(saver));
    if (!isSaver && !FUSED.test(maker)) return notAttention(occurrence);
    return {
      causes: [
        {
          code: 'inplace-modified',
          title: 'a saved tensor is overwritten before backward',
          message: `${isSaver ? `A ${shape} tensor that attention saved for backward` : `Attention's ${shape} output, which backward needs,`} was written in place after the call. The error does not say by which line.`,
          fix: 'Write it out of place (x = x + y for x += y, torch.cat for a slice of a cache), or give attention a clone. If it is a weight, run backward before the optimizer steps.',
        },
      ],
      uncertainty: FUSED.test(saver + maker) ? undefined : uncertaintyIfNear(occurrence),
      check: 'A check finds the line that wrote to it.',
    };
  },
};
