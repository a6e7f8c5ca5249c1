/** Where a NaN or Inf that reached a call came from, and what to do there. */
import type { Origin } from '../../../capture/schema';
import { shortPlace } from '../../../model/format';
import { firstWeightOrigin } from '../../read/loss-scale';
import type { Fault } from '../../replay/fault';
import type { Detection } from '../rule';

const MASK_FIRST =
  'Masking a result does not protect its gradient, since 0 × NaN is NaN: select the valid elements, or replace the bad ones, before the operation.';

const ADVICE: [RegExp, string][] = [
  [
    /^(Sqrt|Rsqrt|Std|Norm|LinalgVectorNorm)$/,
    'Keep its argument above 0, where its derivative is infinite: add a small epsilon under the root.',
  ],
  [
    /^Log(2|10|1P)?$/,
    'Keep its argument above 0, with a clamp or a fused form such as log_softmax.',
  ],
  [/^(Div|Reciprocal)$/, 'Keep the divisor away from 0.'],
  [/empty/, 'Start from zeros: a weight of 0 does not protect against NaN.'],
  [
    /^Mul$/,
    'Zero times infinity is NaN: choose with masked_fill or torch.where, and do not multiply.',
  ],
  [
    /^(Mean|Var|Softmax)$/,
    'Make sure that it never gets an empty, single or wholly masked selection.',
  ],
  [/^(Acos|Asin|Atanh)$/, 'Clamp its argument to just inside -1 and 1.'],
  [/^Exp$/, 'Subtract the maximum, or clamp, before the exponential.'],
  [
    /^Pow$/,
    'Check its operand for NaN, such as missing targets, and for 0 under a fractional power.',
  ],
];

/** Autograd's names for operations that the user never wrote. */
const KNOWN_AS: [RegExp, string][] = [
  [/^(T|Addmm|[Ll]inear)$/, 'a linear layer'],
  [/^(Mm|Bmm|Baddbmm)$/, 'a matrix product'],
  [/^(ToCopy|to|half)$/, 'a cast'],
  [/^ScaledDotProduct/, 'attention'],
];

export function originOf({
  call,
  step,
}: Fault): (Pick<Detection, 'fix' | 'location' | 'related'> & { sentences: string[] }) | undefined {
  const seen = call.origin;
  if (!seen) return undefined;
  const weightOrigin = firstWeightOrigin(call.process);
  if (seen.kind !== 'leaf' || !weightOrigin || weightOrigin.step >= step) {
    return { sentences: [describeOrigin(seen)], fix: fixFor(seen), location: seen.location };
  }
  const weight = seen.parameter ? `the weight ${seen.parameter}` : 'the weights';
  return {
    sentences: [`It entered ${weight} at step ${weightOrigin.step}.`, describeOrigin(weightOrigin)],
    fix: fixFor(weightOrigin),
    location: weightOrigin.location,
    related: seen.location && [{ ...seen.location, message: 'Where that weight was used.' }],
  };
}

export function knownAs(operation: string): string {
  return (
    KNOWN_AS.find(([pattern]) => pattern.test(operation))?.[1] ?? operation.replace(/^Native/, '')
  );
}

export function describeOrigin({ kind, operation, value, location, parameter }: Origin): string {
  const name = value === 'nan' ? 'NaN' : 'Inf';
  const known = knownAs(operation);
  const where = location ? `${known} at ${shortPlace(location)}` : known;
  switch (kind) {
    case 'birth':
      if (operation.includes('empty')) return `It is memory from ${where} that was never written.`;
      return `It first appears in the result of ${where}, whose operands had no ${name}.`;
    case 'backward':
      return `The backward of ${where} made ${name} from a finite gradient.`;
    case 'incoming':
      return `The gradient was not finite when it reached ${where}, although every operation's own gradient was.`;
    case 'result':
      return `The earliest trace of it is the result of ${where}.`;
    case 'operand':
      return `The earliest trace of it is an operand of ${where}.`;
    case 'leaf':
      return `${parameter ? `The weight ${parameter}` : 'A tensor that is being trained'} already held ${name} when ${where} used it.`;
  }
}

export function fixFor({ kind, operation, value, dtype }: Origin): string {
  if (kind === 'leaf')
    return 'Check how that tensor is initialised or loaded, and the update before this step.';
  if (kind === 'incoming')
    return 'Check gradient hooks on that result, a gradient passed to backward(), and whether its several gradients overflow when summed.';
  if (kind === 'operand')
    return 'Check the data that reaches that line, and what is computed just before it, with torch.isfinite.';
  const advice = ADVICE.find(
    ([pattern]) =>
      new RegExp(pattern, 'i').test(operation) && (kind === 'birth' || operation !== 'Mul'),
  )?.[1];
  if (kind === 'birth' && value === 'inf' && dtype === 'float16' && !/^(div|log)/.test(operation))
    return 'The result passed 65504, where float16 ends: compute it in float32 or bfloat16, or scale its input down.';
  if (!advice && value === 'inf' && dtype === 'float16') {
    return 'The gradient probably passed 65504, where float16 ends: lower the loss scale, use a GradScaler, or train in bfloat16.';
  }
  const check =
    advice ?? 'Check its operands for NaN, Inf and values at which it has no derivative.';
  return kind === 'backward' && value === 'nan' ? `${check} ${MASK_FIRST}` : check;
}
