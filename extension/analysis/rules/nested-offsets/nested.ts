/** Nested tensors, strided and jagged, whose items disagree with their buffer. */
import { lastOf } from '../../../common/layouts';
import { NESTED_SPLIT, NO_KERNEL } from '../../../errors/pytorch';
import { counted } from '../../../model/format';
import { flawsOf, type PackingFlaw } from '../../../model/packing';
import type { TracedPacking } from '../../../protocol/layouts';
import { operationName, titleOf } from '../../../text/names';
import { onsetIn, packingsOf, ranThrough, trialIn } from '../../read/layouts';
import type { InspectedLayout } from '../../replay/inspected';
import { type Detection, forEachLayout } from '../rule';
import { EFFECTS_OF_MISREAD_MEMORY } from '../shared/advice';
import { editFor, proveRebuilt, rewriteFor } from '../shared/nested-rewrites';
import { describeFlaws, MEND, packingFigures, TITLES } from './figures';

export const nestedTensor = forEachLayout((subject) => {
  const { layout, failure, call } = subject;
  if (call?.raised?.phase === 'forward' && !failure) return undefined;
  const errorText = failure?.phase === 'forward' ? failure.exception.message : undefined;
  for (const traced of packingsOf(layout).filter(({ name }) => ['q', 'k', 'v'].includes(name))) {
    const { packing } = lastOf(traced);
    if (packing.kind === 'cu_seqlens') continue;
    const flaws = flawsOf(packing);
    const isBroken = flaws.some(({ kind }) => kind === 'decreasing' || kind === 'outside');
    const misfits = flaws.filter(({ kind }) => kind !== 'too-long');
    if (
      errorText !== undefined &&
      misfits.length > 0 &&
      (isBroken || isCause(subject, errorText))
    ) {
      const found = detectionOf(traced, misfits, 'the call raises');
      return { ...found, isCrash: true, prove: () => proveRebuilt(layout) };
    }
    // A fused kernel follows jagged offsets without checking them.
    const isUnchecked = packing.kind === 'jagged' && !call?.raised && misfits.length > 0;
    if (isBroken || isUnchecked) {
      const found = detectionOf(traced, misfits, 'the kernel follows offsets that do not fit');
      const severity = isBroken ? 'error' : 'warning';
      return { ...found, severity, causes: EFFECTS_OF_MISREAD_MEMORY };
    }
    if (flaws.length > misfits.length && !call?.raised) {
      const effect =
        call?.backend === 'math'
          ? 'the math backend ignores max_seqlen, but a fused kernel on a GPU launches work for no more rows than that'
          : 'the kernel launches work for no more rows than max_seqlen';
      const tooLong = flaws.filter(({ kind }) => kind === 'too-long');
      const found = detectionOf(traced, tooLong, effect);
      return {
        ...found,
        severity: 'warning',
        causes: call?.backend === 'math' ? [] : EFFECTS_OF_MISREAD_MEMORY,
      };
    }
  }
  return undefined;
});

/** It may have raised for another reason, with offsets that are merely unusual. */
function isCause({ layout }: InspectedLayout, errorText: string): boolean {
  const trial = trialIn(layout, 'rebuilt-from-list');
  return (
    NESTED_SPLIT.test(errorText) ||
    (trial ? ranThrough(trial) : /contiguous/.test(errorText) || NO_KERNEL.test(errorText))
  );
}

function detectionOf(
  { name, steps }: TracedPacking,
  flaws: PackingFlaw[],
  outcome: string,
): Detection {
  const [{ kind }] = flaws;
  const step =
    onsetIn(steps, ({ packing }) => flawsOf(packing).some((each) => each.kind === kind)) ?? 0;
  const [blamed, { packing }] = [steps[step], lastOf({ steps })];
  const itemsBefore = step > 0 ? steps[step - 1].packing.starts.length : 0;
  const kept =
    itemsBefore > packing.starts.length
      ? ` ${operationName(blamed)} kept ${packing.starts.length} of ${counted(itemsBefore, 'item')}, but the whole buffer.`
      : '';
  const next = steps.some(({ lacksDerivative }) => lacksDerivative)
    ? ' That view has no derivative either, so backward would raise next.'
    : '';
  const needsRewrite = kind === 'uncovered' || kind === 'overlap';
  return {
    code: 'nested-offsets',
    severity: 'error',
    title: TITLES[kind],
    message: `${outcome}: in ${titleOf(name)}, ${describeFlaws(packing, flaws)}.${kept}${next}`,
    fix: needsRewrite ? rewriteFor(packing, blamed.operation) : MEND[kind],
    edit: editFor(packing, blamed.operation, blamed.location),
    location: blamed.location,
    figures: packingFigures(packing, flaws),
    shows: { view: 'nested', tensor: name, step },
  };
}
