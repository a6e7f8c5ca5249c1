/** What the probe's finite differences of a kernel's own forward pass say of its gradients. */
import type { Call } from '../../capture/capture';
import { precisionOf } from '../specimen';
import { ERROR_FLOOR } from '../tolerance';

const ROLES = ['dq', 'dk', 'dv'] as const;
/** A few directions give only a rough error, and a rough uncertainty. */
const FLOORS = 4;
const UNCERTAINTIES = 8;

export function slopeVerdicts(
  call: Call,
): Record<'wrong' | 'right' | 'exact', (typeof ROLES)[number][]> {
  const floor = FLOORS * ERROR_FLOOR[precisionOf(call)];
  const those = (test: (error: number, uncertainty: number) => boolean): (typeof ROLES)[number][] =>
    ROLES.filter((role) => {
      const slope = call.slopes?.[role];
      return slope && test(slope.error, slope.uncertainty);
    });
  return {
    wrong: those((error, uncertainty) => error > floor + UNCERTAINTIES * uncertainty),
    right: those((error) => error <= floor),
    exact: those((error) => error <= ERROR_FLOOR.float32 / FLOORS),
  };
}
