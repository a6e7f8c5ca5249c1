import { formatError } from '../../model/format';
import { flawOf } from '../kernel/forward';
import { isBeyondRounding, unexplained } from './beyond-rounding';
import type { Cause, Claim, Subject } from './cause';
import { figure, related } from './wording';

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
  const error = subject.survey.departure?.replay?.error;
  return {
    ...{ code, severity, title, fix, prove },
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
