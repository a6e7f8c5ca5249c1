/** Helpers for traced tensors, and the names of the layouts that one can be compared with. */

export const AS_CONTIGUOUS = '(contiguous)';

export const AS_PADDED = '(padded)';

export function lastOf<Step>({ steps }: { steps: Step[] }): Step {
  return steps[steps.length - 1];
}
