/** A kernel that assumes a layout of q, k, v or another argument. */
import type { Call, TensorSource } from '../../../capture/capture';
import { formatError } from '../../../model/format';
import { groupsOf, isReplayable, loadHeadGroup } from '../../read/head-group';
import { trialIn } from '../../read/layouts';
import { REFERENCE_WORK_LIMIT } from '../../read/sampling';
import { confirm, workOfGroup } from '../../replay/compare';
import { forEachLayout } from '../rule';
import { figure } from '../shared/wording';
import { describeInputs } from './wording';

export const misreadInputs = forEachLayout((subject) => {
  const { layout, call, failure, source } = subject;
  const { tensors = [], difference } = trialIn(layout, 'contiguous-inputs') ?? {};
  const change = "contiguous inputs and the kernel run again in the script's process";
  if (!call) {
    const found = failure && describeInputs(subject, tensors, 'the kernel raises', 'forward');
    const proof = { change, measure: 'its result', before: 'an exception', after: 'an output' };
    return found && { ...found, isCrash: true, prove: () => proof };
  }
  // Contiguous inputs may as well be the layout that the kernel gets wrong.
  const after = difference === undefined ? undefined : errorIfContiguous(call, source);
  if (difference === undefined || after === undefined) return undefined;
  const outcome = `the kernel's output is off by ${formatError(difference)}`;
  const found = describeInputs(subject, tensors, outcome, 'forward');
  const errors = { before: formatError(difference), after: formatError(after) };
  return (
    found && {
      ...found,
      figures: [...found.figures, figure('relative error of the output', difference, 'measured')],
      prove: () => ({ change, measure: "the output's error", ...errors }),
    }
  );
});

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
