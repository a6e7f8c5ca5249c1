/** Whether compiled code differs from its eager original by more than rounding. */
import type { Comparison } from '../../capture/run-schema';

/** A compiler may fuse and reorder, which rounds otherwise in every operation, not once. */
const TIMES_NOISE = 20;

const FLOOR = 1e-3;

type Difference = NonNullable<Comparison['differences']>[number];

export function isWrong({ error = Infinity, noise }: Difference): boolean {
  return error > Math.max(FLOOR, TIMES_NOISE * noise);
}
