/** What the probe's finite differences of a kernel's own forward pass say of its gradients. */
import type { Call } from '../../capture/capture';
import { ERROR_FLOOR, PRECISION } from '../../model/precision';
import { QKV_GRADIENTS } from '../../model/roles';
import { LARGE_ERROR } from '../../text/shares';
import { precisionOf } from './head-group';

/** A few directions give only a rough error, and a rough uncertainty. */
const UNCERTAINTIES = 8;
/** A correct backward pass rounds too: by this many of its dtype's steps at 1, or float32's limit. */
const STEPS_OF_ROUNDING = 2;
/** An error within its uncertainty counts as right only up to this many times ERROR_FLOOR. */
const MOST_FLOORS = 4;

export function finiteDifferenceVerdicts(
  call: Call,
  slopes = call.slopes,
): Record<'wrong' | 'right' | 'exact', (typeof QKV_GRADIENTS)[number][]> {
  const dtype = precisionOf(call);
  const rounding = Math.max(STEPS_OF_ROUNDING * PRECISION[dtype].epsilon, ERROR_FLOOR.float32);
  const isWrong = (error: number, uncertainty: number): boolean =>
    error > rounding + UNCERTAINTIES * uncertainty;
  const those = (
    test: (error: number, uncertainty: number) => boolean,
  ): (typeof QKV_GRADIENTS)[number][] =>
    QKV_GRADIENTS.filter((role) => {
      const slope = slopes?.[role];
      return slope && test(slope.error, slope.uncertainty);
    });
  return {
    wrong: those(isWrong),
    right: those(
      (error, uncertainty) =>
        !isWrong(error, uncertainty) &&
        error <= Math.min(LARGE_ERROR, MOST_FLOORS * ERROR_FLOOR[dtype]),
    ),
    exact: those((error) => error <= ERROR_FLOOR.float32 / MOST_FLOORS),
  };
}
