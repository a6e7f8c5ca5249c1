import type { Origin } from '../../capture/schema';

const MASK_FIRST =
  'Masking a result does not protect its gradient, since 0 × NaN is NaN: select the valid elements, or replace the bad ones, before the operation.';

const BY_OPERATION: [RegExp, string][] = [
  [
    /^(Sqrt|Rsqrt|Std|Norm|LinalgVectorNorm)$/,
    'Its derivative is infinite at 0: add a small epsilon under the root.',
  ],
  [
    /^Log(2|10|1P)?$/,
    'Keep its argument above 0, with a clamp or a fused form such as log_softmax.',
  ],
  [/^(Div|Reciprocal)$/, 'Keep the divisor away from 0.'],
  [/^(Acos|Asin|Atanh)$/, 'Clamp its argument to just inside -1 and 1.'],
  [/^Exp$/, 'Subtract the maximum, or clamp, before the exponential.'],
  [
    /^Pow$/,
    'Check its operand for NaN, such as missing targets, and for 0 under a fractional power.',
  ],
];

export function fixForOrigin({ kind, operation }: Origin): string {
  if (kind === 'leaf')
    return 'Check how that tensor is initialised or loaded, and the update before this step.';
  if (kind === 'operand') {
    return 'Check the data that reaches that line, and what is computed just before it, with torch.isfinite.';
  }
  const advice = BY_OPERATION.find(([pattern]) => pattern.test(operation))?.[1];
  const check =
    advice ??
    `Check the operands of ${operation} for NaN, Inf and values at which it has no derivative.`;
  return kind === 'backward' ? `${check} ${MASK_FIRST}` : check;
}
