/** What the probe's trials of a kernel say of a change. */
import type { Call } from '../../capture/capture';
import type { Trial } from '../../capture/layout-schema';
import { formatError } from '../../model/format';
import type { Proof } from '../../protocol/report';
import { finiteDifferenceVerdicts } from '../read/finite-differences';
import { ranThrough } from '../read/layouts';

export function largestDifferenceError(slopes: Trial['slopes']): number | undefined {
  const errors = Object.values(slopes ?? {}).map(({ error }) => error);
  return errors.length > 0 ? Math.max(...errors) : undefined;
}

/** It ran through, and nothing shows its gradients to be wrong. */
export function isCorrect(call: Call, trial: Trial | undefined): trial is Trial {
  return ranThrough(trial) && finiteDifferenceVerdicts(call, trial.slopes ?? {}).wrong.length === 0;
}

/** Only if the gradients after the change are the slopes of the kernel's own forward pass. */
export function proveByTrial(
  change: string,
  call: Call,
  unchanged: Trial | undefined,
  trial: Trial,
): Proof | undefined {
  const after = largestDifferenceError(trial.slopes);
  const { right } = finiteDifferenceVerdicts(call, trial.slopes ?? {});
  if (after === undefined || right.length < Object.keys(trial.slopes ?? {}).length)
    return undefined;
  const measured = formatError(largestDifferenceError(call.slopes) ?? NaN);
  const failure = unchanged?.nonfinite ? 'NaN' : 'an exception';
  return {
    change: `${change} and the kernel run again in the script's process`,
    measure: "the gradients' error against finite differences",
    before: ranThrough(unchanged) ? measured : failure,
    after: formatError(after),
  };
}
