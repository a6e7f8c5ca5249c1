/** What rules need in order to offer an edit. */
import type { Call } from '../../../capture/capture';
import type { SourceLine } from '../../../capture/schema';
import type { Change, Edit } from '../../../protocol/edits';
import type { CallMask } from '../../read/masks/call-mask';
import { callsOnLine, isSameLine } from '../../read/places';
import type { InspectedCall } from '../../replay/inspected';

export function editAt(at: SourceLine | undefined, change: Change): Edit | undefined {
  return at && { ...change, at };
}

/** A line serves every layer and caller, and an edit that cures one of them must not harm another. */
export function holdsOnLine(
  { call, all, calls }: InspectedCall,
  test: (subject: InspectedCall) => boolean,
): boolean {
  const here = all.filter((each) => isSameLine(each.call.site.location, call.site.location));
  const kept = here.map((each) => each.call);
  return coverEverySite(kept, callsOnLine(calls, call)) && here.every(test);
}

export function coverEverySite(some: Call[], all: Call[]): boolean {
  const covered = new Set(some.map(({ site }) => site));
  return all.every(({ site }) => covered.has(site));
}

/** True also of a call with no mask, but not of one with a boolean mask. */
export function addsOnly(mask: CallMask, isAllowed: (cell: number) => boolean): boolean {
  const term = mask.terms.at(0);
  if (!term) return !mask.isGiven;
  if (mask.terms.length > 1 || term.how !== 'add' || term.isLearned) return false;
  return mask.distinct.every((index) =>
    mask.shape.rows.every((row) =>
      term.row(index, row).every((cell) => isAllowed(cell * term.value)),
    ),
  );
}
