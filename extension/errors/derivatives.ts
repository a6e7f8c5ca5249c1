/** The errors that say a derivative is missing, with what each means and how to avoid it. */

export const USE_MATH_FOR_DERIVATIVE =
  'Run this forward pass under sdpa_kernel(SDPBackend.MATH), which is made of differentiable operations.';
const KERNEL = /attention|attn|sdp|fmha/i;

const FORMS = [
  /derivative for '?(?<operation>[\w:.]{1,200}?)(?:: \w+)?'? is not implemented/,
  /Trying to backward through (?<custom>\S{1,200}) but no autograd formula/,
  /Trying to use forward AD with (?<forward>\w{1,200}) that does not support it/,
  /function '(?<kernel>\w{1,200})' is not differentiable with respect to argument '(?<argument>\w{1,40})'/,
  /(?:FlexAttention does not support backward|flex_attention backward is not yet supported) on (?<device>\w{1,20})/,
];

/** Those that name their operation. */
export const MISSING_DERIVATIVE = new RegExp(FORMS.map(({ source }) => source).join('|'));

export interface MissingDerivative {
  /** The operation that lacks it. */
  name: string;
  /** That operation is attention itself, and not another on its path. */
  isAttention: boolean;
  /** A clause. */
  lacks: string;
  fix: string;
  /** Of the derivative, where the math backend has it. */
  order?: 1 | 2;
}

export function missingDerivativeIn(text: string, isOnPath = true): MissingDerivative | undefined {
  const parts: Partial<Record<string, string>> | undefined = MISSING_DERIVATIVE.exec(text)?.groups;
  if (!parts) return undefined;
  const { operation, custom, forward, kernel, argument, device } = parts;
  const name = operation ?? custom ?? forward ?? kernel ?? 'flex_attention';
  const isAttention = KERNEL.test(name);
  const missing = (lacks: string, fix: string, order?: 1 | 2): MissingDerivative => ({
    name,
    isAttention,
    lacks,
    fix,
    ...(order && { order }),
  });
  if (device)
    return missing(
      `flex_attention has no backward on ${device}`,
      'Train on a GPU or, on this device, call scaled_dot_product_attention with the score and mask functions evaluated into attn_mask.',
      1,
    );
  if (!isAttention)
    return missing(
      `${name}${isOnPath ? ", on attention's path," : ''} has no ${forward ? 'forward-mode ' : ''}derivative`,
      'Replace that operation with differentiable ones, or detach its input if no gradient should pass.',
    );
  if (forward)
    return missing(
      `a forward-mode derivative is taken, and ${name} has none`,
      USE_MATH_FOR_DERIVATIVE,
    );
  if (argument)
    return missing(
      `${name} has no derivative with respect to ${argument}`,
      `Detach that tensor if it is not meant to learn. Otherwise: ${USE_MATH_FOR_DERIVATIVE}`,
    );
  if (/backward|bwd/.test(name))
    return missing(
      'a second derivative is taken, as for a gradient penalty or with create_graph=True, and the fused attention kernel has only a first',
      USE_MATH_FOR_DERIVATIVE,
      2,
    );
  return missing(`${name} has no backward`, KEEP_FOR_INFERENCE);
}

const KEEP_FOR_INFERENCE =
  'Train with scaled_dot_product_attention, and keep this kernel for inference.';

/** An autograd.Function's errors do not name it, so only a check can tell whose they are. */
export function missingInFunction(text: string, name: string): MissingDerivative | undefined {
  const forms: [RegExp, string, string][] = [
    [
      /differentiate twice a function/,
      `a second derivative is taken, and the backward of ${name} is marked once_differentiable`,
      'Use plain attention for the pass that is differentiated twice, or give the kernel a differentiable backward.',
    ],
    [
      /implement the jvp function/,
      `a forward-mode derivative is taken, and ${name} has none`,
      USE_MATH_FOR_DERIVATIVE,
    ],
    [
      /implement either the backward or vjp/,
      `${name} has no backward`,
      `Write its backward. Otherwise: ${KEEP_FOR_INFERENCE}`,
    ],
  ];
  const found = forms.find(([pattern]) => pattern.test(text));
  return found && { name, isAttention: true, lacks: found[1], fix: found[2] };
}

export const FORWARD_MODE = /forward AD/;
