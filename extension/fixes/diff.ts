/** An edit as the diff that a finding's card shows. */
import type { FixDiff } from '../protocol/webview-messages';
import { applied, type Outcome } from '.';
import { diffOf } from './trial/copy';

export function fixDiffOf(
  file: string,
  original: string,
  { title, splices }: Exclude<Outcome, { declined: string }>,
): FixDiff {
  return { title, diff: diffOf({ title, file, original, edited: applied(original, splices) }, 0) };
}
