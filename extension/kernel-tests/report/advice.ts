/** What to change for a fault that a sweep found. None of it has been tried on the kernel. */
import type { FindingCode } from '../../model/finding-codes';
import type { Diagnosed } from './diagnosis';

const OR_REFUSE = 'If the kernel is not meant for such inputs, refuse them with an assert.';

const BY_CAUSE: Partial<Record<Diagnosed['cause'], string>> = {
  unwritten: 'Write every element of that tensor, or allocate it with zeros.',
  overwritten: 'Compute into a new tensor. The caller and autograd still need the input.',
  varies:
    'Look for a buffer that is kept between calls, and for programs that write to one address.',
  shape: `Allocate the output with q's leading axes and v's last. ${OR_REFUSE}`,
};

const BY_CODE: Partial<Record<FindingCode, string>> = {
  'stride-mismatch':
    'Address each tensor by its own strides, or call .contiguous() on it first. Autograd can hand a backward pass any layout.',
  'masked-row':
    'Where a row has no key, keep its maximum and its sum from making NaN: give zeros, and no gradient.',
  'logit-range': "Subtract each row's running maximum before exp, and start that maximum at -inf.",
  'half-overflow': 'Keep scores, their maximum and their sum in float32.',
  'nested-offsets': `Take each sequence's start and length from the offsets. ${OR_REFUSE}`,
};

export function adviceFor(
  { cause, accesses, region: { rule } }: Diagnosed,
  code: FindingCode,
): string {
  const access = accesses.at(0);
  const hasPartialTile = rule.some(({ text }) => /length is not a multiple/.test(text));
  const masking =
    access && code !== 'stride-mismatch'
      ? `Check the mask and the address of this tl.${access.operation}. ${OR_REFUSE}`
      : undefined;
  const tiling = hasPartialTile
    ? `Check the last, partial tile: that the loop and the grid reach it, and that the scores past its end are -inf. ${OR_REFUSE}`
    : undefined;
  return (
    BY_CAUSE[cause] ??
    masking ??
    BY_CODE[code] ??
    tiling ??
    `Check the code that such an input reaches. ${OR_REFUSE}`
  );
}
