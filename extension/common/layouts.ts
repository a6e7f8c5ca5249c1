/** A traced tensor's last step, and the layouts that it can be drawn beside. */

export const AS_CONTIGUOUS = '(contiguous)';

export const AS_PADDED = '(padded)';

export function lastOf<Step>({ steps }: { steps: Step[] }): Step {
  return steps[steps.length - 1];
}
