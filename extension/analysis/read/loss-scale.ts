/** Whether a non-finite gradient is only loss scaling at work. */
import type { Process } from '../../capture/capture';
import type { Origin } from '../../capture/schema';

/** A scale that once worked and has since halved this often, to no avail, is not the cause. */
const SKIPS_WHEN_STUCK = 5;

/** The step from which loss scaling skipped every step to the end, after it had worked. */
export function stuckSince({ steps, lastTakenStep }: Process): number | undefined {
  if (lastTakenStep === undefined) return undefined;
  return steps - 1 - lastTakenStep >= SKIPS_WHEN_STUCK ? lastTakenStep + 1 : undefined;
}

export function describeStuck(since: number): string {
  return `Every step from step ${since} on was skipped for its non-finite gradients, so the model stopped learning.`;
}

export function scalingExcuses(process: Process, step: number, lossScale = 1): boolean {
  const isScaled = lossScale > 1 || process.discardedOverflows.has(step);
  // A script can scale its loss and still apply the overflow.
  const wasApplied = step === process.spoiled?.step;
  return isScaled && !wasApplied && step < (stuckSince(process) ?? Infinity);
}

/** The first backward that spoiled weights' gradients without passing anything bad to attention. */
export function firstWeightOrigin(process: Process): Origin | undefined {
  return process.weightOrigins.find(
    ({ step, lossScale }) => !scalingExcuses(process, step, lossScale),
  );
}
