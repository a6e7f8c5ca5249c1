import { forEachCrash } from '../rule';
import { editAt } from '../shared/edits';
import { related } from '../shared/wording';

const ON_MATH =
  'Run this forward pass under sdpa_kernel(SDPBackend.MATH), which is made of differentiable operations.';

interface Form {
  errorText: RegExp;
  /** Of the derivative that is missing, where the math backend can stand in. */
  order?: 1 | 2;
  lacks: (name: string, detail: string) => string;
  fix: string;
  isElsewhere?: boolean;
}

const FORMS: Form[] = [
  {
    errorText: /derivative for \S*(?:attention|attn)\S*backward\S* is not implemented/,
    order: 2,
    lacks: () =>
      'a second derivative is taken, as for a gradient penalty, and the fused attention kernel has only a first',
    fix: ON_MATH,
  },
  {
    errorText: /differentiate twice a function/,
    lacks: (name) =>
      `a second derivative is taken, and the backward of ${name} is marked once_differentiable`,
    fix: 'Use plain attention for the pass that is differentiated twice, or give the kernel a differentiable backward.',
  },
  {
    errorText: /FlexAttention does not support backward on (\w+)/,
    order: 1,
    lacks: (_, device) => `flex_attention has no backward on ${device}`,
    fix: 'Train on a GPU or, on this device, call scaled_dot_product_attention with the score and mask functions evaluated into attn_mask.',
  },
  {
    errorText: /forward AD with \S+ that does not support|implement the jvp function/,
    lacks: () => 'a forward-mode derivative is taken, and the fused attention kernel has none',
    fix: ON_MATH,
  },
  {
    errorText: /not differentiable with respect to argument '(\w+)'/,
    lacks: (_, argument) => `the kernel has no derivative with respect to ${argument}`,
    fix: `Detach that tensor if it is not meant to learn. Otherwise: ${ON_MATH}`,
  },
  {
    errorText: /implement either the backward or vjp/,
    lacks: (name) => `${name} has no backward`,
    fix: 'Write its backward, or train with scaled_dot_product_attention and keep the kernel for inference.',
  },
  {
    errorText:
      /(?:derivative for '?([\w:.]+)'? is not implemented|backward through (\S+) but no autograd formula)/,
    lacks: (_, operation) => `${operation}, on attention's path, has no derivative`,
    fix: 'Replace that operation with differentiable ones, or detach its input if no gradient should pass.',
    isElsewhere: true,
  },
];

export const noDerivative = forEachCrash(({ exception, site, location, onMath, phase }) => {
  for (const { errorText, order, lacks, fix, isElsewhere } of FORMS) {
    const match = errorText.exec(exception.message);
    if (!match) continue;
    const works = order !== undefined && (onMath?.order ?? 0) >= order;
    return {
      code: 'no-derivative',
      severity: 'error',
      title: `${order === 2 ? 'a second' : 'a'} derivative does not exist`,
      message: `${phase === 'forward' ? 'the call' : 'backward'} raises: ${lacks(site.name, match.slice(1).find(Boolean) ?? '')}.`,
      fix,
      // Other libraries' kernels do not heed sdpa_kernel.
      edit:
        fix === ON_MATH && site.name === 'scaled_dot_product_attention'
          ? editAt(site.location, { kind: 'run-on-math' })
          : undefined,
      location: isElsewhere ? location : undefined,
      related: related(location, 'Where the derivative was asked for.'),
      figures: [],
      prove: () =>
        works
          ? {
              change:
                "the same call on scaled_dot_product_attention's math backend, in the script's process",
              measure: `the ${order === 2 ? 'second' : 'first'} derivative`,
              before: 'an error',
              after: 'finite values',
            }
          : undefined,
    };
  }
  return undefined;
});
