/** A mask's fill value that a 16-bit dtype cannot hold. */
import { HALF_FILL, overflowedDtypeIn } from '../../../errors/pytorch';
import { forEachCrash } from '../rule';
import { editAt } from '../shared/edits';

export const fillOutOfRange = forEachCrash(({ exception, site }) => {
  if (!HALF_FILL.test(exception.message)) return undefined;
  const { dtype, largest } = overflowedDtypeIn(exception.message);
  return {
    code: 'half-overflow',
    severity: 'error',
    title: `the mask's fill does not fit ${dtype}`,
    message: `the call raises, because the scores are ${dtype}, which ends at ${largest}, and the value that masks them is beyond that.`,
    fix: "Mask with float('-inf') or torch.finfo(scores.dtype).min.",
    edit: editAt(site.location, { kind: 'fill-with-minimum' }),
    figures: [],
  };
});
