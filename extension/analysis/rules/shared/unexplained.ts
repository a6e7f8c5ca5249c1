/** Results that are measurably not attention's, where no mechanism says why. They name no cause. */
import { formatError } from '../../../model/format';
import { spacingAt } from '../../../model/precision';
import { TENSOR_NAMES } from '../../../text/names';
import { dtypeOf, isFused } from '../../read/head-group';
import { type Fault, type FaultGroup, isUnderLossScale } from '../../replay/fault';
import type { Detection } from '../rule';
import { peakScore } from './logsumexp';
import { groupFigures, symptom } from './wording';

const SPACINGS_EXCUSED = 64;
const KERNEL_SPACINGS_EXCUSED = 2;

const SAME_MASK =
  'The output is right, so backward may have used another dropout mask: keep preserve_rng_state=True in checkpoint().';

const NEXT_STEP = {
  sdpa: 'Run the call under sdpa_kernel(SDPBackend.MATH), to see whether the kernel is at fault.',
  other:
    'Try scaled_dot_product_attention in its place, to see whether this implementation is at fault.',
};

/** A correct kernel may round its float32 scores less favourably than the plain replay does. */
export function isBeyondRounding(fault: Fault): boolean {
  const { call, kind, replay } = fault;
  if (kind === 'produced') return !isUnderLossScale(fault);
  if (kind !== 'inaccurate' || !replay) return false;
  const isReduced = isFused(call) && call.reducedMatmul && dtypeOf(call) === 'float32';
  const spacing = spacingAt(Math.max(1, peakScore(fault)), isReduced ? 'bfloat16' : 'float32');
  const excused = call.traits.isCustomKernel ? KERNEL_SPACINGS_EXCUSED : SPACINGS_EXCUSED;
  return replay.distance > excused * spacing * (replay.size + replay.noise);
}

export function unexplained(of: FaultGroup): Omit<Detection, 'code' | 'severity'> {
  const { call, kind, role, replay } = of.worst;
  const amount =
    kind === 'inaccurate' && replay
      ? ` The error of ${TENSOR_NAMES[role]} against the float64 replay is ${formatError(replay.error)}.`
      : '';
  const altered = call.written?.alteredBy ?? (call.isOpaque ? 'steps' : undefined);
  const ruledOut = altered
    ? `Its scores pass through ${altered} that the replay lacks.`
    : replay
      ? 'Neither the size of the scores nor a masked row explains it.'
      : 'Its tensors were not kept, so it could not be replayed.';
  return {
    title: `${symptom(of)}, cause unknown`,
    message: `${symptom(of)}, although the inputs are finite.${amount} ${ruledOut}`,
    fix:
      call.dropout > 0 && kind === 'inaccurate'
        ? SAME_MASK
        : NEXT_STEP[call.traits.usesSdpaBackends ? 'sdpa' : 'other'],
    figures: groupFigures(of),
  };
}
