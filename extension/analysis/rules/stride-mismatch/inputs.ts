/** A kernel that assumes a layout of q, k, v or another argument. */
import type { Call, TensorSource } from '../../../capture/capture';
import { AS_CONTIGUOUS, lastOf } from '../../../common/layouts';
import { formatError, listed, tuple } from '../../../model/format';
import { contiguousStrides, isContiguous } from '../../../model/strides';
import { titleOf } from '../../../text/names';
import { groupsOf, isReplayable, loadHeadGroup } from '../../read/head-group';
import { onsetIn, tensorIn, trialIn } from '../../read/layouts';
import { REFERENCE_WORK_LIMIT } from '../../read/sampling';
import { confirm, workOfGroup } from '../../replay/compare';
import { EFFECTS_OF_MISREAD_MEMORY, type LayoutClaim, type LayoutSubject } from '../cause';
import { editAt } from '../edits';
import { figure, related } from '../wording';
import { describeDifference, describeSteps, relatedSteps, strideFigure } from './wording';

export function misreadInputs(subject: LayoutSubject): LayoutClaim | undefined {
  const { layout, call, failure, source } = subject;
  const { tensors = [], difference } = trialIn(layout, 'contiguous-inputs') ?? {};
  const change = "contiguous inputs and the kernel run again in the script's process";
  if (!call) {
    const claim = failure && inputsClaim(subject, tensors, 'the kernel raises', 'forward');
    const proof = { change, measure: 'its result', before: 'an exception', after: 'an output' };
    return claim && { ...claim, isCrash: true, prove: () => proof };
  }
  // Contiguous inputs may as well be the layout that the kernel gets wrong.
  const after = difference === undefined ? undefined : errorIfContiguous(call, source);
  if (difference === undefined || after === undefined) return undefined;
  const outcome = `the kernel's output is off by ${formatError(difference)}`;
  const claim = inputsClaim(subject, tensors, outcome, 'forward');
  const errors = { before: formatError(difference), after: formatError(after) };
  return (
    claim && {
      ...claim,
      figures: [...claim.figures, figure('relative error of the output', difference, 'measured')],
      prove: () => ({ change, measure: "the output's error", ...errors }),
    }
  );
}

/** Undefined unless that output is attention's, in the last heads, which lie furthest in. */
function errorIfContiguous(call: Call, source: TensorSource): number | undefined {
  const [facts, stored] = [call.tensors.outIfContiguous, call.stored.outIfContiguous];
  const group = groupsOf(call).at(-1);
  if (!facts || !stored || !group || !isReplayable(call)) return undefined;
  const { q, k, v, mask } = call.stored;
  const twin = {
    ...call,
    tensors: { ...call.tensors, out: facts },
    stored: { q, k, v, mask, out: stored },
  };
  const headGroup = loadHeadGroup(twin, source, group);
  if (workOfGroup(headGroup) > REFERENCE_WORK_LIMIT) return undefined;
  const { measures } = confirm(headGroup);
  return measures.every(({ state }) => state === 'agrees')
    ? Math.max(...measures.map(({ error }) => error))
    : undefined;
}

export function inputsClaim(
  { layout, call }: LayoutSubject,
  names: string[],
  outcome: string,
  pass: 'forward' | 'backward',
): LayoutClaim | undefined {
  const tensors = names.flatMap((name) => tensorIn(layout, name) ?? []);
  const first = tensors.at(0);
  if (!first) return undefined;
  const { shape, strides } = lastOf(first);
  const step = onsetIn(first.steps, (each) => !isContiguous(each));
  const before = describeSteps(first.steps.slice(step ?? Infinity));
  const all = listed(names.map(titleOf));
  return {
    code: 'stride-mismatch',
    severity: 'error',
    title: `its ${pass} pass needs ${all} contiguous`,
    message:
      `${outcome}: its ${pass} pass works only with ${all} contiguous. ${titleOf(first.name)} has strides ${tuple(strides)}: ${describeDifference(first, contiguousStrides(shape))}.` +
      (before && ` It gets them from ${before}.`),
    fix: `Pass ${listed(names.map((name) => `${name}.contiguous()`))}, or make the kernel use each tensor's own strides.`,
    edit: editAt(call?.declared?.forward, { kind: 'contiguous-inputs', tensors: names }),
    location: step === undefined ? undefined : first.steps[step].location,
    related: [
      ...relatedSteps(first, step ?? Infinity),
      ...related(call?.declared?.[pass], `The kernel's ${pass} pass.`),
    ],
    figures: tensors.map(strideFigure),
    causes: EFFECTS_OF_MISREAD_MEMORY,
    shows: { view: 'strides', tensor: first.name, step, beside: AS_CONTIGUOUS, isMisread: true },
  };
}
