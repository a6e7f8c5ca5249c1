import { formatError, formatNumber } from '../../model/format';
import { finiteDifferenceVerdicts } from '../read/finite-differences';
import { isBeyondRounding, unexplained } from './beyond-rounding';
import type { Cause, Claim, Subject } from './cause';
import { figure, related } from './wording';
import { flawOf } from './wrong-output/kernel-forward';
import { sumsOf } from './wrong-output/measurements';

export const wrongOutput: Cause = {
  code: 'wrong-output',
  explains: (fault) => fault.role === 'out' && isBeyondRounding(fault),
  account: unexplained,
};

export function kernelForward(subject: Subject): Claim | undefined {
  const flaw = flawOf(subject);
  if (!flaw) return undefined;
  const {
    code = 'wrong-output',
    severity = 'error',
    title,
    message,
    fix,
    row,
    index = { sample: 0, head: 0 },
    prove,
  } = flaw;
  const error = subject.check.deviation?.replay?.error;
  return {
    code,
    severity,
    title,
    fix,
    prove,
    causes: ['wrong-output', 'wrong-gradient', 'masked-row'],
    message: `the kernel's output is not attention's${error === undefined ? '' : ` (off by ${formatError(error)})`}: ${message}`,
    related: related(subject.call.declared?.forward, "The kernel's forward pass."),
    spot: { sample: index.sample, head: index.head, row, tensor: 'out' },
    figures:
      error === undefined
        ? []
        : [figure('relative error of the output against float64', error, 'replayed')],
  };
}

/** No known mistake fits, so only the kernel's author can say whether it is a variant or a fault. */
export function unknownForward(subject: Subject): Claim | undefined {
  const { call, check } = subject;
  const { deviation } = check;
  // Unless its mask and scale were measured on these very inputs, a right kernel differs too.
  const isMeasured = call.stored.sums && call.hasMeasuredScale && !call.stored.outIfContiguous;
  if (call.kind !== 'kernel' || !isMeasured || deviation?.role !== 'out') return undefined;
  if (finiteDifferenceVerdicts(call).wrong.length > 0 || flawOf(subject)) return undefined;
  const { sample, head, row, replay } = deviation;
  const error = replay?.error ?? NaN;
  const sum = sumsOf(subject, deviation).real[row];
  const isOff = Math.abs(sum - 1) > error / 4;
  const weights = isOff
    ? ` The weights of query ${row} add up to ${formatNumber(sum, 3)}, not 1.`
    : '';
  return {
    code: 'wrong-output',
    severity: 'warning',
    title: 'the output is not softmax attention',
    message: `the kernel's output is not softmax attention: it is off by ${formatError(error)}, with the mask, bias and scale that were measured from the kernel itself.${weights}`,
    fix: 'Compare the forward pass with softmax(q @ k.mT * scale) @ v. If the difference is meant, as for attention sinks, add "# attnscope: ignore[wrong-output]" to this line or to the def forward line. Its gradients are then compared with finite differences of its own forward pass.',
    definition: call.declared?.forward,
    related: related(call.declared?.forward, "The kernel's forward pass."),
    spot: { sample, head, row, tensor: 'out' },
    figures: [
      figure('relative error of the output against float64', error, 'replayed'),
      figure(`sum of the weights of query ${row}`, sum, 'measured'),
    ],
  };
}
