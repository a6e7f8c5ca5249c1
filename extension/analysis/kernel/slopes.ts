/** What the probe's finite differences of a kernel's own forward pass say of its gradients. */
import type { Call } from '../../capture/capture';
import { QKV_GRADIENTS } from '../../protocol/heatmap';
import { precisionOf } from '../specimen';
import { ERROR_FLOOR } from '../tolerance';

/** A few directions give only a rough error, and a rough uncertainty. */
const FLOORS = 4;
const UNCERTAINTIES = 8;

export function slopeVerdicts(
  call: Call,
  slopes = call.slopes,
): Record<'wrong' | 'right' | 'exact', (typeof QKV_GRADIENTS)[number][]> {
  const floor = FLOORS * ERROR_FLOOR[precisionOf(call)];
  const those = (
    test: (error: number, uncertainty: number) => boolean,
  ): (typeof QKV_GRADIENTS)[number][] =>
    QKV_GRADIENTS.filter((role) => {
      const slope = slopes?.[role];
      return slope && test(slope.error, slope.uncertainty);
    });
  return {
    wrong: those((error, uncertainty) => error > floor + UNCERTAINTIES * uncertainty),
    right: those((error) => error <= floor),
    exact: those((error) => error <= ERROR_FLOOR.float32 / FLOORS),
  };
}
