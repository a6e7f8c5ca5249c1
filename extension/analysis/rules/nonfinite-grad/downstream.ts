import type { Origin } from '../../../capture/schema';
import { isUnderLossScale } from '../../replay/fault';
import { forEachFault } from '../rule';
import { originOf } from '../shared/origins';
import { amountOf, faultFigures, valueName } from '../shared/wording';

/** Too large a loss scale makes Inf in float16, and never touches the forward pass. */
function isIndependentOfLossScale(origin: Origin | undefined): boolean {
  if (!origin) return false;
  return (
    !['backward', 'incoming'].includes(origin.kind) ||
    (origin.value === 'nan' && origin.dtype !== 'float16' && !origin.custom)
  );
}

export const nonfiniteGrad = forEachFault(
  (fault) =>
    fault.kind === 'arrived' &&
    (!isUnderLossScale(fault) || isIndependentOfLossScale(fault.call.origin)),
  ({ first }) => {
    const trail = originOf(first);
    return {
      code: 'nonfinite-grad',
      title: `${valueName(first)} arrives from downstream at step ${first.step}`,
      message: [
        `${first.role === 'gradOut' ? `grad_output holds ${amountOf(first)}` : `a later use of the attention weights sends back ${valueName(first)}`} at step ${first.step}, while attention's own inputs and output are finite, so the cause is downstream of attention.`,
        ...(trail?.sentences ?? []),
      ].join(' '),
      fix:
        trail?.fix ??
        'Check the loss, the targets and any gradient hooks after this call with torch.isfinite.',
      location: trail?.location,
      related: trail?.related,
      figures: faultFigures(first),
    };
  },
);
