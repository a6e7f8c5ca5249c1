import type { Call } from '../../capture/capture';
import { formatNumber } from '../../model/format';
import { PRECISION } from '../../model/precision';
import type { Figure } from '../../protocol/report';
import { TENSOR_NAMES } from '../../text/names';
import { finiteDifferenceVerdicts } from '../read/finite-differences';
import { precisionOf } from '../read/head-group';
import { isBeyondRounding, unexplained } from './beyond-rounding';
import type { Cause, Claim, Subject } from './cause';
import { caseFigures, faultFigures, figure, related, symptom } from './wording';
import { investigateBackward, nameRoles } from './wrong-gradient/backward';

const COMPARE = 'Compare its backward with torch.autograd.gradcheck on a small input in float64.';

function differenceFigures(call: Call): Figure[] {
  return finiteDifferenceVerdicts(call).wrong.map((role) =>
    figure(
      `gap between ${TENSOR_NAMES[role]} and finite differences of its own forward, over the larger`,
      call.slopes?.[role]?.error ?? NaN,
      'measured',
    ),
  );
}

export const wrongGradient: Cause = {
  code: 'wrong-gradient',

  // What the kernel's own forward pass vouches for is right, whatever the replay makes of it.
  explains: (fault) =>
    fault.role !== 'out' &&
    isBeyondRounding(fault) &&
    !finiteDifferenceVerdicts(fault.call).exact.some(
      (role) => role === fault.role && (fault.replay?.error ?? 0) > 0.01,
    ),

  account(of) {
    const { call } = of.first;
    if (call.kind !== 'kernel') return unexplained(of);
    const isWide = precisionOf(call) === 'float32';
    const isSmall = (of.worst.replay?.error ?? Infinity) < PRECISION.bfloat16.epsilon;
    const cast =
      isWide && isSmall ? ' A cast to 16 bits in backward would leave an error this small.' : '';
    return {
      title: `${symptom(of)}: backward is not the forward's derivative`,
      message: `${symptom(of)}, although the output is ${of.first.kind === 'inaccurate' ? `attention's, with scale ${formatNumber(call.scale, 4)}` : 'finite'}.${cast}`,
      fix: COMPARE,
      related: related(call.declared?.backward, "The kernel's backward pass."),
      figures: [...caseFigures(of), ...differenceFigures(call)],
    };
  },

  investigate: ({ first }, source) =>
    first.replay && first.call.kind !== 'written' && first.call.dropout === 0
      ? investigateBackward(first, source)
      : {},
};

/** Hand-written attention is as right as autograd, unless part of its softmax is kept from autograd. */
export function detachedSoftmax({
  call,
  check: { deviation },
  source,
}: Subject): Claim | undefined {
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
    fix: `Only the maximum may be detached, not the sum. If this is your own autograd.Function: ${fix ?? COMPARE}`,
    location,
    spot: {
      sample: deviation.sample,
      head: deviation.head,
      row: deviation.row,
      tensor: deviation.role,
    },
    figures: faultFigures(deviation),
  };
}

/** For a kernel whose forward pass the replay does not know. */
export function notOwnDerivative({ call, check }: Subject): Claim | undefined {
  const { wrong, right } = finiteDifferenceVerdicts(call);
  if (check.compared === 'gradients' || wrong.length === 0) return undefined;
  const written = call.backward?.overwritten;
  return {
    code: written ? 'inplace-modified' : 'wrong-gradient',
    severity: 'error',
    title: "backward is not the forward's derivative",
    message: `${nameRoles(wrong)} not the slope of the kernel's own forward pass, measured by finite differences.${check.deviation ? ' That forward pass is not plain attention, so the fault may be in either.' : ''}${right.length > 0 ? ` ${nameRoles(right)} right.` : ''}${written ? ' A tensor that it reads was overwritten between the two.' : ''}`,
    fix: written
      ? 'Write it out of place, or keep a clone for backward.'
      : `${call.dropout > 0 ? "Make backward use the forward pass's dropout mask and its scaling. " : ''}${COMPARE}`,
    location: written?.location,
    related: related(call.declared?.backward, "The kernel's backward pass."),
    figures: differenceFigures(call),
  };
}
