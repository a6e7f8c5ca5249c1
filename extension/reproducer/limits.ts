/** The limits by which the finding's head was judged, so that a script judges it alike. */
import { gridOf } from '../analysis/read/call-reader';
import { groupsOf, groupWith, loadHeadGroup } from '../analysis/read/head-group';
import { REFERENCE_WORK_LIMIT } from '../analysis/read/sampling';
import { confirm, workOfGroup } from '../analysis/replay/compare';
import type { Subject } from './subject';

/** Entries of a Python dict: a result's name and the head's index in it, to the norm of an error. */
export function limitsOf(
  { call, finding, symptom, source }: Subject,
  isNarrowed: boolean,
): string[] {
  const { sample, head } = finding?.evidence ?? {};
  const isSameCall = call.dropout === 0 && !call.variant?.packing;
  if (symptom.kind !== 'wrong' || sample === undefined || head === undefined || !isSameCall)
    return [];
  const index = { sample: sample - (call.cut?.sample ?? 0), head: head - (call.cut?.head ?? 0) };
  const group = groupWith(groupsOf(call), index);
  // One head of a group has other dK and dV than the group had.
  if (!group || (isNarrowed && group.length > 1)) return [];
  const headGroup = loadHeadGroup(call, source, group);
  if (workOfGroup(headGroup) > REFERENCE_WORK_LIMIT) return [];
  return confirm(headGroup).measures.flatMap(({ role, members, state, allowed }) => {
    const shape = call.tensors[role]?.shape;
    if (!shape || state !== 'wrong' || role === 'dbias') return [];
    const at = gridOf(call).indicesIn(shape, group[members[0]]);
    return `("${role}", (${at.map((each) => `${isNarrowed ? 0 : each},`).join(' ')})): ${allowed}`;
  });
}
