/** A mask's fill value that float16 cannot hold. */
import { HALF_FILL } from '../../../errors/pytorch';
import { forEachCrash } from '../rule';
import { editAt } from '../shared/edits';

export const fillOutOfRange = forEachCrash(({ exception, site }) => {
  if (!HALF_FILL.test(exception.message)) return undefined;
  return {
    code: 'half-overflow',
    severity: 'error',
    title: "the mask's fill does not fit float16",
    message:
      'the call raises, because the scores are float16, which ends at 65504, and the value that masks them is beyond that.',
    fix: "Mask with float('-inf') or torch.finfo(scores.dtype).min.",
    edit: editAt(site.location, { kind: 'fill-with-minimum' }),
    figures: [],
  };
});
