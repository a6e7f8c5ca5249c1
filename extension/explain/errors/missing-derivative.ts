import { type Account, type KnownError, notAttention } from './known-error';
import { NEST_A_LIST } from './nested-split';

const ON_MATH =
  'Run this forward pass under sdpa_kernel(SDPBackend.MATH), which is made of differentiable operations.';
const KERNEL = /attention|attn|sdp|fmha/i;
/** On a dense tensor PyTorch differentiates these, so the error proves a nested one. */
const VIEW = /^aten::(narrow|chunk|split|split_with_sizes)$/;

const FORMS = [
  /derivative for '?(?<operation>[\w:.]{1,200}?)(?:: \w+)?'? is not implemented/,
  /Trying to backward through (?<custom>\S{1,200}) but no autograd formula/,
  /Trying to use forward AD with (?<forward>\w{1,200}) that does not support it/,
  /function '(?<kernel>\w{1,200})' is not differentiable with respect to argument '(?<argument>\w{1,40})'/,
  /(?:FlexAttention does not support backward|flex_attention backward is not yet supported) on (?<device>\w{1,20})/,
];

export const missingDerivative: KnownError = {
  signature: new RegExp(FORMS.map(({ source }) => source).join('|')),

  explain(sighting) {
    const parts: Partial<Record<string, string>> = sighting.match.groups ?? {};
    const { operation, custom, forward, kernel, argument, device } = parts;
    const name = operation ?? custom ?? forward ?? kernel ?? '';
    if (device)
      return lacking(
        `flex_attention has no backward on ${device}.`,
        'Train on a GPU or, on this device, call scaled_dot_product_attention with the score and mask functions evaluated into attn_mask.',
      );
    if (VIEW.test(name))
      return {
        ...lacking(
          `${name} has a derivative on dense tensors, so this is a view of a nested one, which PyTorch cannot differentiate.`,
          name.endsWith('narrow')
            ? NEST_A_LIST
            : 'Split each item while it is dense, and nest a Python list of the parts with torch.nested.as_nested_tensor.',
        ),
        check: 'A check finds the line that made the view, and draws its offsets.',
      };
    if (!KERNEL.test(name))
      return sighting.whereabouts === 'attention'
        ? lacking(
            `${name}, on attention's path, has no ${forward ? 'forward-mode ' : ''}derivative.`,
            'Replace that operation with differentiable ones, or detach its input if no gradient should pass.',
          )
        : notAttention(sighting);
    if (forward)
      return lacking(`A forward-mode derivative is taken, and ${name} has none.`, ON_MATH);
    if (argument)
      return lacking(
        `${name} has no derivative with respect to ${argument}.`,
        `Detach that tensor if it is not meant to learn. Otherwise: ${ON_MATH}`,
      );
    if (/backward|bwd/.test(name))
      return lacking(
        'A second derivative is taken, as for a gradient penalty or with create_graph=True, and the fused attention kernel has only a first.',
        ON_MATH,
      );
    return lacking(
      `${name} has no backward.`,
      'Train with scaled_dot_product_attention, and keep this kernel for inference.',
    );
  },
};

function lacking(message: string, fix: string): Account {
  return {
    causes: [{ code: 'no-derivative', title: 'a derivative does not exist', message, fix }],
  };
}
