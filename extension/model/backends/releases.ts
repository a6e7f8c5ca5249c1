/** Maps a version string to the release whose rules apply. */
import type { BackendRow } from './types';

/** From `since` up to, but without, `before`. */
export interface Range {
  since?: string;
  before?: string;
}

/** An unbroken run of releases that the rules were checked against, with both ends. */
export type Checked = [oldest: string, newest: string];

export interface Release {
  /** The checked release whose rules apply. */
  number: string;
  version: BackendRow['version'];
  /** Why those rules may not hold. */
  caveat?: string;
}

/** Post-releases and local tags such as +cu128 keep the rules. Anything else is a prerelease. */
const VERSION = /^v?(\d+\.\d+)(\.\d+)?(?:\.post\d+)?([^+]*)/;

/** Every rule compares releases on every call, so each is parsed once. */
const ranks = new Map<string, number>();

function rankOf(number: string): number {
  let rank = ranks.get(number);
  if (rank === undefined) {
    const [major, minor, patch = 0] = number.split('.').map(Number);
    ranks.set(number, (rank = (major * 1e4 + minor) * 1e4 + patch));
  }
  return rank;
}

const compare = (one: string, other: string): number => rankOf(one) - rankOf(other);

export function isWithin(number: string, { since, before }: Range): boolean {
  return (!since || compare(number, since) >= 0) && (!before || compare(number, before) < 0);
}

/** `runs` are in ascending order. */
export function releaseOf(library: string, text: string | undefined, runs: Checked[]): Release {
  const newest = runs[runs.length - 1][1];
  if (text === undefined) return { number: newest, version: { text: newest, basis: 'assumed' } };
  const withCaveat = (number: string, caveat: string): Release => ({
    number,
    version: { text, basis: 'unknown' },
    caveat: `${library} ${caveat}`,
  });
  const match = VERSION.exec(text.trim());
  if (!match) return withCaveat(newest, `"${text}" is not a version that can be read`);
  const [, series, patch = '.0', suffix] = match;
  const number = series + patch;
  const run = runs.find(([, last]) => compare(number, last) <= 0);
  if (!run) return withCaveat(newest, `${text} is newer than the rules`);
  if (compare(number, run[0]) < 0) return withCaveat(run[0], `${text} was not checked`);
  if (suffix) return withCaveat(number, `${text} is a build between releases`);
  return { number, version: { text, basis: 'installed' } };
}

/** "2.5.0 to 2.16.0", or "from 2.8.0, before 2.14": a rule's range, within what was checked. */
export function describeRange({ since, before }: Range, runs: Checked[]): string {
  const first = since ?? runs[0][0];
  return before ? `from ${first}, before ${before}` : `${first} to ${runs[runs.length - 1][1]}`;
}
