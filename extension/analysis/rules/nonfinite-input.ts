import { listed } from '../../model/format';
import { TENSOR_NAMES } from '../../text/names';
import type { Fault } from '../replay/fault';
import { backendOf, headOf, modelError, proofOf } from '../replay/proofs';
import type { Cause } from './cause';
import { editAt } from './edits';
import { whereMade } from './mask-meaning/advice';
import { originOf } from './trail';
import { amountOf, faultFigures, valueName } from './wording';

const MASK_FIX =
  'Build the mask with masked_fill or torch.where, or pass it as booleans. Multiplying a 0/1 mask by -inf gives NaN wherever it is 0, and in float16 -1e9 is -inf.';
const DATA_FIX = 'Check the batch and the layers before this call with torch.isfinite.';

function isMultipliedMask({ role, call }: Fault): boolean {
  return role === 'mask' && call.origin?.operation === 'mul';
}

export const nonfiniteInput: Cause = {
  code: 'nonfinite-input',

  explains: ({ kind }) => kind === 'input',

  account({ first }) {
    const { call, role, step } = first;
    const roles = (['q', 'k', 'v', 'mask'] as const).filter(
      (each) => call.tensors[each]?.nonfinite,
    );
    const names = listed(roles.map((each) => TENSOR_NAMES[each]));
    const trail = originOf(first);
    const isMultiplied = isMultipliedMask(first);
    const fallbackFix = role === 'mask' ? MASK_FIX : DATA_FIX;
    return {
      title: `${valueName(first)} is already in ${names} at step ${step}`,
      message: [
        `${valueName(first)} is already in ${names} when attention is called at step ${step} (${amountOf(first)} in ${TENSOR_NAMES[role]}), so attention is innocent, and the cause is upstream.`,
        ...(trail?.sentences ?? []),
      ].join(' '),
      fix: isMultiplied ? MASK_FIX : (trail?.fix ?? fallbackFix),
      edit: isMultiplied
        ? editAt(call.origin?.location, { kind: 'clear-nan-from-mask' })
        : undefined,
      location: trail?.location,
      related: trail?.related ?? (role === 'mask' ? whereMade(call) : undefined),
      figures: roles.flatMap((each) => faultFigures({ ...first, role: each })),
    };
  },

  investigate({ first }, source) {
    const found = isMultipliedMask(first) && headOf(first, source);
    if (!found || !found.head.bias) return {};
    const { head } = found;
    const values = found.head.bias.values.map((value) => (Number.isNaN(value) ? 0 : value));
    const after = modelError(backendOf(first.call), first.call, {
      ...head,
      bias: { values, rowStride: head.keys },
    });
    return { proof: proofOf('0 where the mask has NaN', first, after) };
  },
};
