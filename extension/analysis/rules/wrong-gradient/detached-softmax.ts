/** A softmax of which part is computed outside autograd. */
import { forEachCall } from '../rule';
import { faultFigures } from '../shared/wording';
import { investigateBackward, USE_GRADCHECK } from './backward';

/** Hand-written attention is as right as autograd, unless part of its softmax is kept from autograd. */
export const detachedSoftmax = forEachCall(({ call, check: { deviation }, source }) => {
  const location = call.written?.detachedAt;
  if (!location || !deviation || deviation.role === 'out') return undefined;
  const { sentences = [], fix } = investigateBackward(deviation, source);
  return {
    code: 'wrong-gradient',
    severity: 'error',
    title: "gradients are not the softmax's",
    message: [
      'the output is right, but the gradients are not its derivative, and part of the softmax is computed outside autograd.',
      ...sentences,
    ].join(' '),
    fix: `Only the maximum may be detached, not the sum. If this is your own autograd.Function: ${fix ?? USE_GRADCHECK}`,
    location,
    spot: {
      sample: deviation.sample,
      head: deviation.head,
      row: deviation.row,
      tensor: deviation.role,
    },
    figures: faultFigures(deviation),
  };
});
