/** What causes need in order to offer an edit. */
import type { Call } from '../../capture/capture';
import type { SourceLine } from '../../capture/schema';
import type { Change, Edit } from '../../protocol/edits';
import { callsOnLine, isSameLine } from '../read/places';
import type { Subject } from './cause';

export function editAt(at: SourceLine | undefined, change: Change): Edit | undefined {
  return at && { ...change, at };
}

/** A line serves every layer and caller, and an edit that cures one of them must not harm another. */
export function holdsOnLine(
  { call, all, calls }: Subject,
  test: (subject: Subject) => boolean,
): boolean {
  const here = all.filter((each) => isSameLine(each.call.site.location, call.site.location));
  const kept = here.map((each) => each.call);
  return coverEverySite(kept, callsOnLine(calls, call)) && here.every(test);
}

export function coverEverySite(some: Call[], all: Call[]): boolean {
  const covered = new Set(some.map(({ site }) => site));
  return all.every(({ site }) => covered.has(site));
}
