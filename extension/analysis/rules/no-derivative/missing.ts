/** A derivative that attention, or an operation on its path, does not have. */
import {
  missingDerivativeIn,
  missingInFunction,
  USE_MATH_FOR_DERIVATIVE,
} from '../../../errors/derivatives';
import { forEachCrash } from '../rule';
import { editAt } from '../shared/edits';
import { related } from '../shared/wording';

export const noDerivative = forEachCrash(
  ({ exception: { message }, site, location, onMath, phase }) => {
    const missing = missingDerivativeIn(message) ?? missingInFunction(message, site.name);
    if (!missing) return undefined;
    const { isAttention, lacks, fix, order } = missing;
    // Other libraries' kernels do not heed sdpa_kernel.
    const isSdpa = site.name === 'scaled_dot_product_attention';
    const proof = {
      change:
        "the same call on scaled_dot_product_attention's math backend, in the script's process",
      measure: `the ${order === 2 ? 'second' : 'first'} derivative`,
      before: 'an error',
      after: 'finite values',
    };
    return {
      code: 'no-derivative',
      severity: 'error',
      title: `${order === 2 ? 'a second' : 'a'} derivative does not exist`,
      message: `${phase === 'forward' ? 'the call' : 'backward'} raises: ${lacks}.`,
      fix,
      edit:
        isSdpa && fix === USE_MATH_FOR_DERIVATIVE
          ? editAt(site.location, { kind: 'run-on-math' })
          : undefined,
      location: isAttention ? undefined : location,
      related: related(location, 'Where the derivative was asked for.'),
      figures: [],
      prove: () => (order && (onMath?.order ?? 0) >= order ? proof : undefined),
    };
  },
);
