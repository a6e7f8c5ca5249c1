/** Scores that leave the range of exp, where the maximum is not subtracted first. */
import type { Call } from '../../../capture/capture';
import { formatNumber } from '../../../model/format';
import type { Edit } from '../../../protocol/edits';
import { expLimit, type OutOfRange } from '../../replay/out-of-range';
import { editAt } from '../shared/edits';

export const SUBTRACT_MAXIMUM = "Use softmax, or subtract each row's own maximum before exp.";

export function softmaxInstead({ written, site }: Call): Edit | undefined {
  return written?.over === 'keys' ? editAt(site.location, { kind: 'use-softmax' }) : undefined;
}

export function describeExp({ stage, value, dtype, row }: OutOfRange, { written }: Call): string {
  const limit = formatNumber(expLimit(dtype), 3);
  if (stage === 'exp-overflow')
    return `Scores reach ${formatNumber(value, 3)}, and exp overflows ${dtype} at ${limit} unless the row's maximum is subtracted first.`;
  const shifted = written?.shift ? ", after the whole tensor's maximum is subtracted," : '';
  return `The largest score of query ${row}${shifted} is ${formatNumber(value, 3)}, so all its exponentials underflow ${dtype}.`;
}
