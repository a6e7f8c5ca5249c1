import { formatNumber } from '../../../model/format';
import { PRECISION } from '../../../model/precision';
import type { Proof } from '../../../protocol/report';
import { TENSOR_NAMES } from '../../../text/names';
import { dtypeOf } from '../../read/head-group';
import { type Fault, type FaultGroup, isUnderLossScale } from '../../replay/fault';
import { findOutOfRange } from '../../replay/out-of-range';
import { headOf, modelError, proofOf } from '../../replay/proofs';
import { forEachFault } from '../rule';
import { WIDEN_DTYPE } from '../shared/advice';
import { figure, groupFigures, symptom } from '../shared/wording';

function overflowsOnTheWay({ replay }: Fault): boolean {
  const { stage, dtype } = replay?.outOfRange ?? {};
  return dtype === 'float16' && (stage === 'product' || stage === 'score');
}

export const halfOverflow = forEachFault(
  (fault) =>
    fault.kind === 'produced' &&
    (overflowsOnTheWay(fault) ||
      (dtypeOf(fault.call) === 'float16' &&
        (fault.replay?.largest ?? 0) > PRECISION.float16.largest &&
        !isUnderLossScale(fault))),
  (of) => {
    const outOfRange = of.worst.replay?.outOfRange;
    if (outOfRange && overflowsOnTheWay(of.worst)) {
      const { call } = of.worst;
      const isProduct = outOfRange.stage === 'product';
      const subject = isProduct
        ? `q·k${Math.abs(call.scale) < 1 && call.written?.product.scale === 1 ? ', before it is scaled,' : ''}`
        : 'a score';
      const size = Math.abs(outOfRange.value);
      return {
        code: 'half-overflow',
        prove: () => prove(of),
        title: `${symptom(of)}: ${isProduct ? 'q·k' : 'a score'} overflows float16`,
        message: `${symptom(of)}, although the inputs are finite. In query ${outOfRange.row}, ${subject} reaches ${formatNumber(size)}, and float16 ends at 65504.${call.backward?.lossScale ? ' No loss scale can cure that: the scaler only skips these steps.' : ''}`,
        fix: 'Compute the scores and the softmax in float32: q.float() @ k.float().mT, under torch.autocast(enabled=False). scaled_dot_product_attention does so itself.',
        location: isProduct ? call.written?.product.location : undefined,
        figures: [figure('true size of the value', size, 'replayed'), ...groupFigures(of)],
      };
    }
    const name = TENSOR_NAMES[of.worst.role];
    const largest = of.worst.replay?.largest ?? NaN;
    return {
      code: 'half-overflow',
      prove: () => prove(of),
      title: `${symptom(of)}: ${name} overflows float16`,
      message: `${symptom(of)}, although the inputs are finite. The true value of ${name} reaches ${formatNumber(largest)}, and float16 ends at 65504.`,
      fix: WIDEN_DTYPE,
      figures: [figure(`largest true value of ${name}`, largest, 'replayed'), ...groupFigures(of)],
    };
  },
);

function prove({ worst, capture: { source } }: FaultGroup): Proof | undefined {
  const head = headOf(worst, source)?.head;
  const arithmetic = {
    dtype: 'float32',
    isBare: false,
    product: { dtype: 'float32', scale: 1 },
  } as const;
  if (!head || findOutOfRange(head, arithmetic, [...Array(head.queries).keys()])) return undefined;
  return proofOf('attention in float32', worst, modelError('math', worst.call, head, 'float32'));
}
