import type { TensorSource } from '../../capture/capture';
import { listed } from '../../model/format';
import type { Proof } from '../../protocol/report';
import { TENSOR_NAMES } from '../../text/names';
import type { Fault } from '../replay/fault';
import { backendOf, headOf, modelError, proofOf } from '../replay/proofs';
import { forEachFault } from './rule';
import { editAt } from './shared/edits';
import { originOf } from './shared/origins';
import { amountOf, faultFigures, valueName, whereMade } from './shared/wording';

const MASK_FIX =
  'Build the mask with masked_fill or torch.where, or pass it as booleans. Multiplying a 0/1 mask by -inf gives NaN wherever it is 0, and in float16 -1e9 is -inf.';
const DATA_FIX = 'Check the batch and the layers before this call with torch.isfinite.';

function isMultipliedMask({ role, call }: Fault): boolean {
  return role === 'mask' && call.origin?.operation === 'mul';
}

export const nonfiniteInput = forEachFault(
  ({ kind }) => kind === 'input',
  ({ first, capture }) => {
    const { call, role, step } = first;
    const roles = (['q', 'k', 'v', 'mask', 'sinks'] as const).filter(
      (each) => call.tensors[each]?.nonfinite,
    );
    const names = listed(roles.map((each) => TENSOR_NAMES[each]));
    const trail = originOf(first);
    const isMultiplied = isMultipliedMask(first);
    const fallbackFix = role === 'mask' ? MASK_FIX : DATA_FIX;
    return {
      code: 'nonfinite-input',
      title: `${valueName(first)} is already in ${names} at step ${step}`,
      message: [
        `${valueName(first)} is already in ${names} when attention is called at step ${step} (${amountOf(first)} in ${TENSOR_NAMES[role]}), so the cause is upstream of attention.`,
        ...(trail?.sentences ?? []),
      ].join(' '),
      fix: isMultiplied ? MASK_FIX : (trail?.fix ?? fallbackFix),
      edit: isMultiplied
        ? editAt(call.origin?.location, { kind: 'clear-nan-from-mask' })
        : undefined,
      location: trail?.location,
      related: trail?.related ?? (role === 'mask' ? whereMade(call) : undefined),
      prove: () => (isMultiplied ? prove(first, capture.source) : undefined),
      figures: roles.flatMap((each) => faultFigures({ ...first, role: each })),
    };
  },
);

function prove(fault: Fault, source: TensorSource): Proof | undefined {
  const head = headOf(fault, source)?.head;
  const values = head?.bias?.values.map((value) => (Number.isNaN(value) ? 0 : value));
  if (!head || !values) return undefined;
  const repaired = { ...head, bias: { values, rowStride: head.keys } };
  return proofOf(
    '0 where the mask has NaN',
    fault,
    modelError(backendOf(fault.call), fault.call, repaired),
  );
}
