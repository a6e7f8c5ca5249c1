/** A gradient that is mostly error, on inputs where rounding alone could make it so. */
import { formatError } from '../../../model/format';
import { describeHead } from '../../../model/heads';
import { TENSOR_NAMES } from '../../../text/names';
import { precisionOf } from '../../read/head-group';
import { headOf, modelError, proofOf } from '../../replay/proofs';
import { forEachCall } from '../rule';
import { faultFigures } from '../shared/wording';

export const lostInRoundingRule = forEachCall(({ call, check, source }) => {
  const { lostInRounding, fault } = check;
  if (!lostInRounding?.replay || fault) return undefined;
  const { role, sample, head, row, replay } = lostInRounding;
  const isOwn = call.traits.isCustomKernel;
  const doubt = isOwn ? ' A mistake in backward would look the same.' : '';
  return {
    code: 'wrong-gradient',
    severity: 'warning',
    title: `${TENSOR_NAMES[role]} is off by ${formatError(replay.error)}`,
    message: `${TENSOR_NAMES[role]} is off by ${formatError(replay.error)} in ${describeHead(lostInRounding, call.cut)}, where a plain softmax in float32 is right. On these inputs, rounding to ${precisionOf(call)} can be as large as the gradient.${doubt}`,
    fix: `${isOwn ? 'Check again in float32, to tell rounding from a mistake' : 'Run this call in float32, or under sdpa_kernel(SDPBackend.MATH)'}. Large scores, or a large mean in k or v, make the rounding worse: normalise q and k, or subtract the mean over the keys from k.`,
    spot: { sample, head, row, tensor: role },
    figures: faultFigures(lostInRounding),
    prove() {
      const found = call.traits.usesSdpaBackends ? headOf(lostInRounding, source) : undefined;
      return (
        found && proofOf('the math backend', lostInRounding, modelError('math', call, found.head))
      );
    },
  };
});
