/** Results that are measurably not attention's, where no mechanism says why. They name no cause. */
import { formatError } from '../../model/format';
import { spacingAt } from '../../model/precision';
import { TENSOR_NAMES } from '../../protocol/heatmap';
import { type Fault, isUnderLossScale } from '../fault';
import { dtypeOf } from '../specimen';
import { roundingOf } from '../tolerance';
import type { Account, Case, Cause } from './cause';
import { peakScore } from './logsumexp';
import { caseFigures, symptom } from './wording';

const SPACINGS_EXCUSED = 64;

const SAME_MASK =
  'The output is right, so backward may have used another dropout mask: keep preserve_rng_state=True in checkpoint(). If it is wrong with dropout 0 too, look for writes to the inputs through .data.';

/** The plain replay rounds its scores one way; another correct kernel may be less lucky. */
function isBeyondRounding(fault: Fault): boolean {
  const { call, kind, replay } = fault;
  if (kind === 'produced') return !isUnderLossScale(fault);
  if (kind !== 'inaccurate' || !replay) return false;
  const dtype = dtypeOf(call);
  const productDtype = call.reducedMatmul && dtype === 'float32' ? 'bfloat16' : 'float32';
  const weightError = SPACINGS_EXCUSED * spacingAt(Math.max(1, peakScore(fault)), productDtype);
  const cancellation = replay.noise / roundingOf(dtype, call.tensors.v.shape.at(-1) ?? 1);
  return replay.error > weightError * (1 + cancellation);
}

function account(of: Case): Account {
  const { call, kind, role, replay } = of.worst;
  const amount =
    kind === 'inaccurate' && replay
      ? ` The error of ${TENSOR_NAMES[role]} against the float64 replay is ${formatError(replay.error)}.`
      : '';
  const ruledOut = replay
    ? 'Neither the size of the scores nor a masked row explains it.'
    : 'Its tensors were not kept, so it could not be replayed.';
  return {
    title: `${symptom(of)}, cause unknown`,
    message: `${symptom(of)}, although the inputs are finite.${amount} ${ruledOut}`,
    fix:
      call.dropout > 0 && kind === 'inaccurate'
        ? SAME_MASK
        : 'Run the call under sdpa_kernel(SDPBackend.MATH), to see whether the kernel is at fault, and look for writes to its inputs through .data before backward.',
    figures: caseFigures(of),
  };
}

export const wrongOutput: Cause = {
  code: 'wrong-output',
  explains: (fault) => fault.role === 'out' && isBeyondRounding(fault),
  account,
};

export const wrongGradient: Cause = {
  code: 'wrong-gradient',
  explains: (fault) => fault.role !== 'out' && isBeyondRounding(fault),
  account,
};
