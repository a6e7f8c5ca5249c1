import type { Failure } from '../../capture/capture';
import { formatNumber } from '../../model/format';
import { PRECISION } from '../../model/precision';
import { TENSOR_NAMES } from '../../text/names';
import { dtypeOf } from '../read/head-group';
import { type Fault, isUnderLossScale } from '../replay/fault';
import { findOutOfRange } from '../replay/out-of-range';
import { headOf, modelError, proofOf } from '../replay/proofs';
import type { Cause, Claim } from './cause';
import { editAt } from './edits';
import { caseFigures, figure, symptom } from './wording';

export const WIDEN_DTYPE = 'Run attention in bfloat16 or float32, or scale the loss down.';

function overflowsOnTheWay({ replay }: Fault): boolean {
  const { stage, dtype } = replay?.outOfRange ?? {};
  return dtype === 'float16' && (stage === 'product' || stage === 'score');
}

export function fillOutOfRange({ exception, site }: Failure): Claim | undefined {
  if (!/converted to type \S*Half without overflow/.test(exception.message)) return undefined;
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
}

export const halfOverflow: Cause = {
  code: 'half-overflow',

  explains: (fault) =>
    fault.kind === 'produced' &&
    (overflowsOnTheWay(fault) ||
      (dtypeOf(fault.call) === 'float16' &&
        (fault.replay?.largest ?? 0) > PRECISION.float16.largest &&
        !isUnderLossScale(fault))),

  investigate({ worst }, source) {
    const head = headOf(worst, source)?.head;
    const arithmetic = {
      dtype: 'float32',
      isBare: false,
      product: { dtype: 'float32', scale: 1 },
    } as const;
    if (!head || findOutOfRange(head, arithmetic, [...Array(head.queries).keys()])) return {};
    return {
      proof: proofOf(
        'attention in float32',
        worst,
        modelError('math', worst.call, head, 'float32'),
      ),
    };
  },

  account(of) {
    const outOfRange = of.worst.replay?.outOfRange;
    if (outOfRange && overflowsOnTheWay(of.worst)) {
      const { call } = of.worst;
      const isProduct = outOfRange.stage === 'product';
      const subject = isProduct
        ? `q·k${Math.abs(call.scale) < 1 && call.written?.product.scale === 1 ? ', before it is scaled,' : ''}`
        : 'a score';
      const size = Math.abs(outOfRange.value);
      return {
        title: `${symptom(of)}: ${isProduct ? 'q·k' : 'a score'} overflows float16`,
        message: `${symptom(of)}, although the inputs are finite. In query ${outOfRange.row}, ${subject} reaches ${formatNumber(size)}, and float16 ends at 65504.${call.backward?.lossScale ? ' No loss scale can cure that: the scaler only skips these steps.' : ''}`,
        fix: 'Compute the scores and the softmax in float32: q.float() @ k.float().mT, under torch.autocast(enabled=False). scaled_dot_product_attention does so itself.',
        location: isProduct ? call.written?.product.location : undefined,
        figures: [figure('true size of the value', size, 'replayed'), ...caseFigures(of)],
      };
    }
    const name = TENSOR_NAMES[of.worst.role];
    const largest = of.worst.replay?.largest ?? NaN;
    return {
      title: `${symptom(of)}: ${name} overflows float16`,
      message: `${symptom(of)}, although the inputs are finite. The true value of ${name} reaches ${formatNumber(largest)}, and float16 ends at 65504.`,
      fix: WIDEN_DTYPE,
      figures: [figure(`largest true value of ${name}`, largest, 'replayed'), ...caseFigures(of)],
    };
  },
};
