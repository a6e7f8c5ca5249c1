import { listed } from '../../model/format';
import { TENSOR_NAMES } from '../../protocol/heatmap';
import type { Cause } from './cause';
import { trailTo } from './trail';
import { amountOf, faultFigures, valueName } from './wording';

const MASK_FIX =
  'Build the mask with masked_fill or torch.where, or pass it as booleans. Multiplying a 0/1 mask by -inf gives NaN wherever it is 0.';
const DATA_FIX = 'Check the batch and the layers before this call with torch.isfinite.';

export const nonfiniteInput: Cause = {
  code: 'nonfinite-input',

  explains: ({ kind }) => kind === 'input',

  account({ first }) {
    const { call, role, step } = first;
    const roles = (['q', 'k', 'v', 'mask'] as const).filter(
      (each) => call.tensors[each]?.nonfinite,
    );
    const names = listed(roles.map((each) => TENSOR_NAMES[each]));
    const trail = trailTo(first);
    const fallbackFix = role === 'mask' ? MASK_FIX : DATA_FIX;
    return {
      title: `${valueName(first)} is already in ${names} at step ${step}`,
      message: [
        `${valueName(first)} is already in ${names} when attention is called at step ${step} (${amountOf(first)} in ${TENSOR_NAMES[role]}), so the cause is upstream.`,
        ...(trail?.sentences ?? []),
      ].join(' '),
      fix: trail?.fix ?? fallbackFix,
      location: trail?.location,
      related: trail?.related,
      figures: roles.flatMap((each) => faultFigures({ ...first, role: each })),
    };
  },
};
