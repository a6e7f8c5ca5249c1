/** A gradient that is mostly error, on inputs where rounding alone could make it so. */
import { formatError } from '../../model/format';
import { describeHead } from '../../model/heads';
import { TENSOR_NAMES } from '../../protocol/heatmap';
import { headOf, modelError, proofOf } from '../proofs';
import { precisionOf } from '../specimen';
import type { Claim, Subject } from './cause';
import { faultFigures } from './wording';

export function swampedGradient({ call, survey, source }: Subject): Claim | undefined {
  const { swamped, fault } = survey;
  if (!swamped?.replay || fault) return undefined;
  const { role, sample, head, row, replay } = swamped;
  const isOwn = call.kind === 'kernel';
  const doubt = isOwn ? ' A mistake in backward would look the same.' : '';
  return {
    code: 'wrong-gradient',
    severity: 'warning',
    title: `${TENSOR_NAMES[role]} is off by ${formatError(replay.error)}`,
    message: `${TENSOR_NAMES[role]} is off by ${formatError(replay.error)} in ${describeHead(swamped, call.cut)}, where a plain softmax in float32 is right. On these inputs, rounding to ${precisionOf(call)} can be as large as the gradient.${doubt}`,
    fix: `${isOwn ? 'Check again in float32, to tell rounding from a mistake' : 'Run this call in float32, or under sdpa_kernel(SDPBackend.MATH)'}. Large scores, or a large mean in k or v, make the rounding worse: normalise q and k, or subtract the mean over the keys from k.`,
    spot: { sample, head, row, tensor: role },
    figures: faultFigures(swamped),
    prove() {
      const found = call.kind === 'sdpa' ? headOf(swamped, source) : undefined;
      return found && proofOf('the math backend', swamped, modelError('math', call, found.head));
    },
  };
}
