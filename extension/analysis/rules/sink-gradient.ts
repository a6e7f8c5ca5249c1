/** Attention sinks that require a gradient, and get none or a wrong one. */
import { counted, formatNumber } from '../../model/format';
import { isWrong } from '../replay/sink-gradient';
import { forEachCall } from './rule';
import { figure, related } from './shared/wording';

const FORMULA =
  'The gradient of a sink is -sum(exp(sink - logsumexp) * (grad_out * out).sum(-1)), over all samples and queries.';

export const sinkGradient = forEachCall(({ call, check }) => {
  const { sinkGradients: all = [], fault } = check;
  const wrong = all.filter(isWrong);
  // Another result that is wrong has a finding of its own, and this may follow from it.
  if (wrong.length === 0 || fault) return undefined;
  const {
    head,
    measured = 0,
    replayed,
  } = wrong.reduce((worst, each) =>
    Math.abs(each.replayed) > Math.abs(worst.replayed) ? each : worst,
  );
  const isMissing = all.every((each) => !each.measured && !Number.isNaN(each.measured));
  const should = `that of head ${head} should be ${formatNumber(replayed, 3)}`;
  return {
    code: isMissing ? 'no-gradient' : 'wrong-gradient',
    severity: 'error',
    title: isMissing ? 'the sinks get no gradient' : "the sinks' gradient is wrong",
    message: isMissing
      ? `the sinks require a gradient, and this kernel's backward returns none, so they never train: ${should}.`
      : `the gradient of ${counted(wrong.length, 'sink')} of ${all.length} is wrong: ${should}, and is ${formatNumber(measured, 3)}. dQ, dK and dV are right.`,
    fix: isMissing
      ? `Use a kernel whose backward returns it, or set requires_grad=False on the sinks if they are meant to stay. ${FORMULA}`
      : FORMULA,
    definition: call.declared?.backward,
    related: related(call.declared?.backward, "The kernel's backward pass."),
    spot: { head },
    figures: [
      figure(`gradient of the sink of head ${head}`, measured, 'measured'),
      figure('what it should be', replayed, 'replayed'),
    ],
  };
});
