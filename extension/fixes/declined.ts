/** The source does not allow a safe edit. Its message says why, and follows "because". */
export class Declined extends Error {}

export function declineUnless(condition: unknown, reason: string): asserts condition {
  if (!condition) throw new Declined(reason);
}

/** A finding has a line but no column, so two matches on one line are ambiguous. */
export function only<T>(found: T[], what: string): T {
  declineUnless(found.length > 0, `the line has no ${what} that can be recognised`);
  declineUnless(found.length === 1, `the line has more than one ${what}`);
  return found[0];
}
