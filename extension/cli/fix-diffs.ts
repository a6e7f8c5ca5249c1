/** Findings' edits, made in the text of the files on the disk. */
import { readFileSync, statSync } from 'node:fs';
import { resolve, sep } from 'node:path';
import { fixIn, type Outcome } from '../fixes';
import { fixDiffOf } from '../fixes/diff';
import type { Edit } from '../protocol/edits';
import type { Diagnosis } from '../protocol/engine-messages';
import type { FixDiff } from '../protocol/webview-messages';

export function editOnDisk(edit: Edit, isStale: boolean): Outcome & { original: string } {
  const { file, line } = edit.at;
  let original: string;
  try {
    original = new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(file));
  } catch {
    return { declined: `${file} cannot be read as UTF-8`, original: '' };
  }
  return { ...fixIn({ text: original, line, isStale }, edit), original };
}

/** An opened capture may name any file, so only Python files in this folder are read. */
export function fixDiffsOf({ report, edited }: Diagnosis): Record<number, FixDiff> {
  const diffs: Record<number, FixDiff> = {};
  for (const [index, { fix }] of report.findings.entries()) {
    const isOpened = edited !== undefined;
    if (!fix.edit || (isOpened && (edited.length > 0 || !isOwnSource(fix.edit.at.file)))) continue;
    const outcome = editOnDisk(fix.edit, isOpened);
    if ('title' in outcome) diffs[index] = fixDiffOf(fix.edit.at.file, outcome.original, outcome);
  }
  return diffs;
}

function isOwnSource(file: string): boolean {
  const isHere = resolve(file).startsWith(process.cwd() + sep) && file.endsWith('.py');
  return isHere && Boolean(statSync(file, { throwIfNoEntry: false })?.isFile());
}
