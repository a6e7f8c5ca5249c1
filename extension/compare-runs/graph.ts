/** Gradients that flow in one run and not in the other, as after a detach or in a frozen layer. */
import type { Call } from '../capture/capture';
import { GRADIENTS_OF } from '../capture/schema';
import { listed } from '../model/format';
import { RUN_NAMES } from '../model/roles';
import type { Both } from '../protocol/comparison';
import { TENSOR_NAMES } from '../text/names';
import { endedEarly } from './pairing';

/**
 * Describes a gradient that only one run has. Undefined if the other may just not have recorded it.
 */
export function missingGradientIn(calls: Both<Call>): string | undefined {
  for (const [side, call] of calls.entries()) {
    const other = calls[1 - side];
    const [has, lacks] = [RUN_NAMES[side], RUN_NAMES[1 - side]];
    if (!call.backward) continue;
    if (!other.backward)
      return isFullyRecorded(other)
        ? `Backward reaches this call in ${has}, and not in ${lacks}.`
        : undefined;
    const cut = GRADIENTS_OF.filter(
      ([gradient, role]) =>
        call.learned?.includes(role) &&
        call.tensors[gradient] &&
        other.learned?.includes(role) === false &&
        other.tensors[role],
    ).map(([gradient]) => (gradient === 'dsinks' ? "the sinks' gradient" : TENSOR_NAMES[gradient]));
    if (cut.length > 0) return `Only ${has} computes ${listed(cut)}.`;
  }
  return undefined;
}

function isFullyRecorded({ process, step, raised }: Call): boolean {
  // A script that never runs backward has no gradients to lack.
  const isFinished = step < process.steps || (process.steps > 0 && !endedEarly(process));
  return !raised && !process.isWatched && isFinished;
}
