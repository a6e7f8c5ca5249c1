import { formatNumber } from '../../../model/format';
import { PRECISION } from '../../../model/precision';
import { finiteDifferenceVerdicts } from '../../read/finite-differences';
import { precisionOf } from '../../read/head-group';
import type { FaultGroup } from '../../replay/fault';
import { type Detection, forEachFault } from '../rule';
import { isBeyondRounding, unexplained } from '../shared/unexplained';
import { groupFigures, related, symptom } from '../shared/wording';
import { differenceFigures, investigateBackward, USE_GRADCHECK } from './backward';

export const wrongGradient = forEachFault(
  // A gradient that equals the kernel's own finite differences is right, whatever the replay gives.
  (fault) =>
    fault.role !== 'out' &&
    isBeyondRounding(fault) &&
    !finiteDifferenceVerdicts(fault.call).exact.some(
      (role) => role === fault.role && (fault.replay?.error ?? 0) > 0.01,
    ),
  (of) => {
    const { first, capture } = of;
    const described = describe(of);
    return {
      ...described,
      code: 'wrong-gradient',
      refine() {
        if (!first.replay || first.call.traits.isPlainAutograd || first.call.dropout > 0) return {};
        const {
          sentences = [],
          fix = described.fix,
          proof,
        } = investigateBackward(first, capture.source);
        return { message: [described.message, ...sentences].join(' '), fix, prove: () => proof };
      },
    };
  },
);

function describe(of: FaultGroup): Omit<Detection, 'code' | 'severity'> {
  const { call } = of.first;
  if (!call.traits.isCustomKernel) return unexplained(of);
  const isWide = precisionOf(call) === 'float32';
  const isSmall = (of.worst.replay?.error ?? Infinity) < PRECISION.bfloat16.epsilon;
  const cast =
    isWide && isSmall ? ' A cast to 16 bits in backward would leave an error this small.' : '';
  return {
    title: `${symptom(of)}: backward is not the forward's derivative`,
    message: `${symptom(of)}, although the output is ${of.first.kind === 'inaccurate' ? `attention's, with scale ${formatNumber(call.scale, 4)}` : 'finite'}.${cast}`,
    fix: USE_GRADCHECK,
    related: related(call.declared?.backward, "The kernel's backward pass."),
    figures: [...groupFigures(of), ...differenceFigures(call)],
  };
}
