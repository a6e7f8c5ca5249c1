/** A wrong output with no NaN, because exp overflowed or underflowed. */
import { findOutOfRange } from '../../replay/out-of-range';
import { headOf, modelError, proofOf } from '../../replay/proofs';
import { forEachCall } from '../rule';
import { faultFigures } from '../shared/wording';
import { describeExp, softmaxInstead, SUBTRACT_MAXIMUM } from './exp';

/** An epsilon under the sum, or a sum that alone overflows, turns the NaN into zeros. */
export const lostInExp = forEachCall(({ call, check: { deviation }, source }) => {
  const { written } = call;
  if (!written?.isBare || written.alteredBy || deviation?.role !== 'out') return undefined;
  const found = headOf(deviation, source);
  const head = found?.head;
  const row = found?.rows.indexOf(deviation.row) ?? 0;
  const outOfRange = head && findOutOfRange(head, written, [row], call.scores?.largest);
  if (!head || !outOfRange?.stage.startsWith('exp')) return undefined;
  return {
    code: 'logit-range',
    severity: 'error',
    title: 'exp leaves its range',
    message: `the output is wrong, with no NaN to show for it. ${describeExp({ ...outOfRange, row: deviation.row }, call)}`,
    fix: SUBTRACT_MAXIMUM,
    edit: softmaxInstead(call),
    spot: { sample: deviation.sample, head: deviation.head, row: deviation.row, tensor: 'out' },
    figures: faultFigures(deviation),
    prove: () => proofOf("the row's maximum subtracted", deviation, modelError('math', call, head)),
  };
});
