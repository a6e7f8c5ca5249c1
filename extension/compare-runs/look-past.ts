/** Reads B's second run, in which no attention call passed its error on, for further causes. */
import { counted } from '../model/format';
import { ERROR_FLOOR } from '../model/precision';
import type { Afterwards, Cause, FirstDifference } from '../protocol/comparison';
import { describeSite } from '../text/comparison';
import { INPUTS } from './causes/recipe';
import { compareForward, type ComparisonOptions } from './compare-runs';
import type { Layer } from './layers';
import type { Outside } from './outside-calls';
import type { Runs } from './runs';
import { siteNameOf } from './summary';

const GIVEN = "B was run again with A's attention outputs in place of its own";

/** Adds to `first`. `isShifted` means that the run also undid its cause, an offset of positions. */
export async function lookPast(
  first: FirstDifference,
  second: Runs,
  options: ComparisonOptions & { isShifted: boolean },
): Promise<void> {
  const { forward, passOptions } = await compareForward(second, options, true);
  const { layers, outputs } = forward;
  const floor = ERROR_FLOOR[passOptions.dtype];
  const isOpen = ({ causes, isEquivalent, isRounding }: Layer): boolean =>
    causes.length === 0 && !isEquivalent && !isRounding;
  const open = layers.find((layer) => isOpen(layer) && (layer.errors.out ?? 0) > floor);
  const earliest = layers.at(0);
  if (options.isShifted && first.cause && earliest && earliest !== open) {
    const { causes, errors } = earliest;
    first.cause.verified = causes.every(({ verified }) => verified);
    first.cause.after = causes.at(0)?.after ?? errors.out;
  }

  const output = outputs.find(({ kind, agrees }) => kind === 'output' && !agrees);
  let outside: Outside = {};
  if (open && INPUTS.some((role) => (open.errors[role] ?? 0) > floor))
    outside = forward.behindInputs(open);
  else if (output) outside = forward.behind(output.operations);
  const known = [first.cause ?? [], first.otherCauses].flat();
  for (const cause of [
    ...layers.flatMap(({ causes }) => causes),
    ...(outside.cause ? [outside.cause] : []),
  ]) {
    if (known.some((each) => isSame(each, cause))) continue;
    known.push(cause);
    first.otherCauses.push(cause);
  }

  const compared = outputs.some(({ kind }) => kind === 'output');
  const explained = layers.filter(({ causes }) => causes.length > 0).length;
  const reach =
    explained > 0
      ? `The ${known.length > 1 ? 'causes explain' : 'cause explains'} ${explained} of ${counted(layers.length, 'call')}.`
      : '';
  const afterwards: Afterwards = {
    message: '',
    outputsAgree: compared ? !output : undefined,
    module: outside.module,
  };
  let outcome = 'its outputs could not be compared';
  if (output) outcome = 'its outputs still differ';
  else if (compared)
    outcome = `its outputs then agree with A's${open ? '' : ', so nothing else differs'}`;
  const unexplained =
    open &&
    !outside.module &&
    !outside.cause &&
    `No known cause fits ${describeSite(siteNameOf(open.pair.calls[1].site))}, which differs too.`;
  afterwards.message = [`${GIVEN}, and ${outcome}.`, reach, unexplained].filter(Boolean).join(' ');
  first.afterwards = afterwards;
}

function isSame(a: Cause, b: Cause): boolean {
  return a.code === b.code && a.file === b.file && a.line === b.line;
}
