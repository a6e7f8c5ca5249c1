/** What the probe's trials of a kernel say of a change. */
import type { Call } from '../../capture/capture';
import type { Trial } from '../../capture/layout-schema';
import { formatError } from '../../model/format';
import type { Proof } from '../../protocol/report';
import { slopeVerdicts } from '../kernel/slopes';
import { ranThrough } from './records';

export function worstSlope(slopes: Trial['slopes']): number | undefined {
  const errors = Object.values(slopes ?? {}).map(({ error }) => error);
  return errors.length > 0 ? Math.max(...errors) : undefined;
}

/** It ran through, and nothing shows its gradients to be wrong. */
export function isSound(call: Call, trial: Trial | undefined): trial is Trial {
  return ranThrough(trial) && slopeVerdicts(call, trial.slopes ?? {}).wrong.length === 0;
}

/** Only if the gradients after the change are the slopes of the kernel's own forward pass. */
export function proveByTrial(
  change: string,
  call: Call,
  unchanged: Trial | undefined,
  trial: Trial,
): Proof | undefined {
  const after = worstSlope(trial.slopes);
  const { right } = slopeVerdicts(call, trial.slopes ?? {});
  if (after === undefined || right.length < Object.keys(trial.slopes ?? {}).length)
    return undefined;
  const measured = formatError(worstSlope(call.slopes) ?? NaN);
  const failure = unchanged?.nonfinite ? 'NaN' : 'an exception';
  return {
    change: `${change} and the kernel run again in the script's process`,
    measure: "the gradients' error against finite differences",
    before: ranThrough(unchanged) ? measured : failure,
    after: formatError(after),
  };
}
