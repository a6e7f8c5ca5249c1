/** A known mistake in a kernel's forward pass. */
import { formatError } from '../../../model/format';
import { forEachCall } from '../rule';
import { figure, related } from '../shared/wording';
import { knownMistakeIn } from './known-mistakes';

export const kernelForward = forEachCall((subject) => {
  const found = knownMistakeIn(subject);
  if (!found) return undefined;
  const error = subject.check.deviation?.replay?.error;
  return {
    ...found,
    causes: ['wrong-output', 'wrong-gradient', 'masked-row'],
    message: `the kernel's output is not attention's${error === undefined ? '' : ` (off by ${formatError(error)})`}: ${found.message}`,
    related: related(subject.call.declared?.forward, "The kernel's forward pass."),
    figures:
      error === undefined
        ? []
        : [figure('relative error of the output against float64', error, 'replayed')],
  };
});
