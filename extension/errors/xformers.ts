/** xformers' error messages. */

export const NO_OPERATOR =
  /No operator found(?: for (?:`?memory_efficient_attention\w{0,20}`?|this attention)|(?! \w))|Operator `?memory_efficient_attention\w{0,20}`? does not support inputs/;

/** Captures the operator. Its reasons follow, a line each. */
export const OPERATOR_REFUSES = /`?([\w@.+-]{1,60})`? is not supported because:/;

/** Captures the multiple that is needed, and the bias's strides. */
export const BIAS_STRIDE =
  /attn_bias\.(?:stride\(-2\)|shape\[-1\]) % (\d+) != 0(?: \(attn_bias\.stride\(\) = \(([\d, ]{1,100})\)\))?/;
