import { formatNumber } from '../../model/format';
import { PRECISION } from '../../model/precision';
import { TENSOR_NAMES } from '../../protocol/heatmap';
import { isUnderLossScale } from '../fault';
import { dtypeOf } from '../specimen';
import type { Cause } from './cause';
import { caseFigures, figure, symptom } from './wording';

export const WIDEN_DTYPE = 'Run attention in bfloat16 or float32, or scale the loss down.';

export const halfOverflow: Cause = {
  code: 'half-overflow',

  explains: (fault) =>
    fault.kind === 'produced' &&
    dtypeOf(fault.call) === 'float16' &&
    (fault.replay?.largest ?? 0) > PRECISION.float16.largest &&
    !isUnderLossScale(fault),

  account(of) {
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
