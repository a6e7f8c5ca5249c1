/** A kernel whose output is not softmax attention, for no known reason. */
import { formatError, formatNumber } from '../../../model/format';
import { finiteDifferenceVerdicts } from '../../read/finite-differences';
import { forEachCall } from '../rule';
import { figure, related } from '../shared/wording';
import { knownMistakeIn } from './known-mistakes';
import { sumsOf } from './measurements';

/** No known mistake fits, so only the kernel's author can say whether it is a variant or a fault. */
export const unknownForward = forEachCall((subject) => {
  const { call, check } = subject;
  const { deviation } = check;
  // Unless its mask and scale were measured on these very inputs, a right kernel differs too.
  const isMeasured = call.stored.sums && call.hasMeasuredScale && !call.stored.outIfContiguous;
  if (!call.traits.isCustomKernel || !isMeasured || deviation?.role !== 'out') return undefined;
  // A function among its arguments may do anything to the scores.
  if (call.isOpaque && call.declared?.takesFunctions) return undefined;
  if (finiteDifferenceVerdicts(call).wrong.length > 0 || knownMistakeIn(subject)) return undefined;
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
    fix: 'Compare the forward pass with softmax(q @ k.mT * scale) @ v. If the difference is meant, add "# attnscope: ignore[wrong-output]" to this line or to the def forward line. Its gradients are then compared with finite differences of its own forward pass.',
    definition: call.declared?.forward,
    related: related(call.declared?.forward, "The kernel's forward pass."),
    spot: { sample, head, row, tensor: 'out' },
    figures: [
      figure('relative error of the output against float64', error, 'replayed'),
      figure(`sum of the weights of query ${row}`, sum, 'measured'),
    ],
  };
});
