/** Nested tensors, strided and jagged, whose items disagree with their buffer. */
import { lastOf } from '../../../common/layouts';
import { counted, grouped } from '../../../model/format';
import { flawsOf, type PackingFlaw } from '../../../model/packing';
import type { TracedPacking } from '../../../protocol/layouts';
import { operationName, titleOf } from '../../../text/names';
import { onsetIn, packingsOf, ranThrough, trialIn } from '../../read/layouts';
import { EFFECTS_OF_MISREAD_MEMORY, type LayoutClaim, type LayoutSubject } from '../cause';
import { editAt } from '../edits';
import { figure } from '../wording';
import { describeFlaws, MEND, packingFigures, TITLES } from './figures';
import { editFor, proveRebuilt, rewriteFor } from './rewrites';

const COUNTS_ELEMENTS = /split_with_sizes/;
const MAY_CONCERN_LAYOUT = /contiguous|No viable backend/;

export function nestedTensor(subject: LayoutSubject): LayoutClaim | undefined {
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
      const claim = claimOf(traced, misfits, 'the call raises');
      return { ...claim, isCrash: true, prove: () => proveRebuilt(layout) };
    }
    // A fused kernel follows jagged offsets without checking them.
    const isUnchecked = packing.kind === 'jagged' && !call?.raised && misfits.length > 0;
    if (isBroken || isUnchecked) {
      const claim = claimOf(traced, misfits, 'the kernel follows offsets that do not fit');
      const severity = isBroken ? 'error' : 'warning';
      return { ...claim, severity, causes: EFFECTS_OF_MISREAD_MEMORY };
    }
    if (flaws.length > misfits.length && !call?.raised) {
      const effect =
        call?.backend === 'math'
          ? 'the math backend ignores max_seqlen, but a fused kernel on a GPU launches work for no more rows than that'
          : 'the kernel launches work for no more rows than max_seqlen';
      const tooLong = flaws.filter(({ kind }) => kind === 'too-long');
      const claim = claimOf(traced, tooLong, effect);
      return {
        ...claim,
        severity: 'warning',
        causes: call?.backend === 'math' ? [] : EFFECTS_OF_MISREAD_MEMORY,
      };
    }
  }
  return undefined;
}

/** It may have raised for another reason, with offsets that are merely unusual. */
function isCause({ layout }: LayoutSubject, errorText: string): boolean {
  const trial = trialIn(layout, 'rebuilt-from-list');
  return (
    COUNTS_ELEMENTS.test(errorText) ||
    (trial ? ranThrough(trial) : MAY_CONCERN_LAYOUT.test(errorText))
  );
}

function claimOf(
  { name, steps }: TracedPacking,
  flaws: PackingFlaw[],
  outcome: string,
): LayoutClaim {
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

/** as_nested_tensor(dense[a:b]) can forget where in its storage the slice begins. */
export function ignoredSlice({ layout, failure }: LayoutSubject): LayoutClaim | undefined {
  for (const { name, steps } of layout.tensors) {
    const at = steps.findIndex(
      ({ operation, isView, storageOffset }, index) =>
        operation === 'nested_view_from_buffer' &&
        isView &&
        index > 0 &&
        storageOffset < steps[index - 1].storageOffset,
    );
    const packing = steps[at]?.packing;
    if (!packing) continue;
    const skipped = steps[at - 1].storageOffset;
    return {
      code: 'nested-offsets',
      severity: 'error',
      isCrash: failure?.phase === 'forward' && COUNTS_ELEMENTS.test(failure.exception.message),
      title: 'a nested tensor ignores where its slice begins',
      message: `${titleOf(name)} holds the wrong items: the dense tensor that was nested begins at element ${grouped(skipped)} of its storage, and the nested one at element ${packing.starts[0]}.`,
      fix: 'Nest a Python list: torch.nested.as_nested_tensor(list(dense[a:b])).',
      edit: editAt(steps[at].location, { kind: 'nest-a-list' }),
      location: steps[at].location,
      figures: [figure('storage offset of the dense tensor', skipped, 'measured')],
      shows: { view: 'nested', tensor: name, step: 0 },
    };
  }
  return undefined;
}
