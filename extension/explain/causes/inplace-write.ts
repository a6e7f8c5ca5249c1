import { INPLACE_WRITE } from '../../errors/pytorch';
import { BY_HAND, doubtOfPlace, type KnownError } from './known-error';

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
    const tensor = isSaver
      ? `A ${shape} tensor that attention saved for backward`
      : `${FUSED.test(maker) ? `Attention's ${shape} output` : `A ${shape} ${maker ? `output of ${maker}` : 'tensor'}`}, which backward needs,`;
    return {
      causes: [
        {
          code: 'inplace-modified',
          title: 'a saved tensor is overwritten before backward',
          message: `${tensor} was then written in place. The error does not say by which line.`,
          fix: 'Write it out of place (x = x + y for x += y, torch.cat for a slice of a cache), or write to a clone. If it is a weight, run backward before the optimizer steps.',
        },
      ],
      uncertainty: FUSED.test(saver + maker) ? undefined : doubtOfPlace(occurrence),
      check: 'If attention saved or made it, a check finds the line that wrote to it.',
    };
  },
};
