/** Reads a call's layout record. */
import type { CallLayout } from '../../capture/capture';
import type { Trial } from '../../capture/layout-schema';
import { lastOf } from '../../common/layouts';
import type { TracedPacking, TracedTensor } from '../../protocol/layouts';
import { isSameLine } from './places';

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

/**
 * One line of the user's runs the library code that both gives the tensor its strides and makes the
 * call. The user then has nowhere to change them, so a note about them is of no use.
 */
export function isLaidOutByLibrary({ tensors, site }: CallLayout, name: string): boolean {
  const steps = tensors.find((each) => each.name === name)?.steps ?? [];
  const lastCopy = steps.findLastIndex(({ isView }) => !isView);
  const seen = steps.slice(Math.max(0, lastCopy)).filter(({ location }) => location);
  return (
    seen.every(({ inLibrary }) => inLibrary) &&
    seen.length > 0 &&
    isSameLine(seen.at(-1)?.location, site.location)
  );
}
