/** The source does not allow a safe edit. Its message says why, and follows "because". */
export class Declined extends Error {}

export function insist(condition: unknown, reason: string): asserts condition {
  if (!condition) throw new Declined(reason);
}

/** The run knows a line and no column, so it cannot tell two of a kind apart. */
export function only<T>(found: T[], what: string): T {
  insist(found.length > 0, `the line has no ${what} that can be recognised`);
  insist(found.length === 1, `the line has more than one ${what}`);
  return found[0];
}
