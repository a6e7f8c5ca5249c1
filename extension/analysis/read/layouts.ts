/** Reads a call's layout record. */
import type { CallLayout } from '../../capture/capture';
import type { Trial } from '../../capture/layout-schema';
import { lastOf } from '../../common/layouts';
import type { TracedPacking, TracedTensor } from '../../protocol/layouts';

export function tensorIn({ tensors }: CallLayout, name: string): TracedTensor | undefined {
  return tensors.find((tensor) => tensor.name === name);
}

export function trialIn({ trials }: CallLayout, change: string): Trial | undefined {
  return trials?.findLast((trial) => trial.change === change);
}

export function ranThrough(trial: Trial | undefined): trial is Trial {
  return trial !== undefined && trial.raised === undefined && !trial.nonfinite;
}

/** Of nested tensors, or else of the cu_seqlens for q and k. */
export function packingsOf({ tensors, offsets = {} }: CallLayout): TracedPacking[] {
  const nested = tensors
    .filter((tensor) => lastOf(tensor).packing)
    .map(({ name, steps }) => ({
      name,
      steps: steps.flatMap(({ packing, operation, location, lacksDerivative }) =>
        packing ? [{ packing, operation, location, lacksDerivative }] : [],
      ),
    }));
  const given = Object.entries(offsets).map(([side, { name, packing, location }]) => ({
    name: side,
    steps: [{ operation: name, packing, location }],
  }));
  return [...nested, ...given];
}

/** The step since which a fault has lasted. Undefined if the last step does not have it. */
export function onsetIn<Step>(
  steps: Step[],
  isFaulty: (step: Step) => boolean,
): number | undefined {
  const onset = steps.findLastIndex((step) => !isFaulty(step)) + 1;
  return onset < steps.length ? onset : undefined;
}
