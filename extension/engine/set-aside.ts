/** What a check's script changed, from the probe's journal. docs/set-aside.md has the rules. */
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { SetAside } from '../protocol/report';
import { attempt } from './attempt';
import { entriesIn } from './json-lines';

export const JOURNAL_FILE = 'set-aside.jsonl';
const MOST_LISTED = 200;

/** Beside the capture and not in it, since captures are sent to others. */
export function setAsideFolderOf(capture: string): string {
  return `${capture}.set-aside`;
}

interface Change {
  isWritten: boolean;
  isRemoved: boolean;
  children: Map<string, Change>;
}

const unchanged = (): Change => ({ isWritten: false, isRemoved: false, children: new Map() });

/** Undefined where the script changed nothing. */
export function readSetAside(capture: string): SetAside | undefined {
  const entries = entriesIn(capture, JOURNAL_FILE);
  const starts = entries.filter(({ folder }) => folder);
  const folder = starts.at(0)?.folder;
  if (folder === undefined) return undefined;
  const separator = folder.startsWith('/') ? '/' : '\\';
  const root = unchanged();
  const at = (path: string): Change =>
    path.split(separator).reduce((parent, name) => {
      const child = parent.children.get(name) ?? unchanged();
      parent.children.set(name, child);
      return child;
    }, root);
  for (const { written, made, removed, renamed, to, existed } of entries) {
    const [added, gone] = [written ?? (existed ? undefined : made), removed ?? renamed];
    // Such as pytest's, which nobody will miss.
    if ((added ?? gone)?.includes('__pycache__')) continue;
    if (added) at(added).isWritten = true;
    if (!gone) continue;
    const source = at(gone);
    if (to) Object.assign(at(to), { isWritten: true, children: source.children });
    Object.assign(source, unchanged(), { isRemoved: Boolean(existed) });
  }
  const [written, removed] = listed(root, separator);
  const texts = (kind: string): string[] =>
    [...new Set(entries.flatMap((entry) => entry[kind] ?? []))].slice(0, MOST_LISTED);
  const [withheld, refused, programs] = ['withheld', 'refused', 'unprotected'].map(texts);
  if ([written, removed, withheld, refused, programs].every(({ length }) => length === 0))
    return undefined;
  return {
    folder: join(folder, 'files'),
    written: written.slice(0, MOST_LISTED),
    writtenCount: written.length,
    removed: removed.slice(0, MOST_LISTED),
    removedCount: removed.length,
    withheld,
    refused,
    enforced: starts.every(({ enforced }) => enforced),
  };
}

/** A new folder is listed only where nothing in it is. */
function listed(root: Change, separator: string): [written: string[], removed: string[]] {
  const [written, removed] = [new Set<string>(), new Set<string>()];
  const waiting = [...root.children];
  for (const [path, { isWritten, isRemoved, children }] of waiting) {
    const hasWritten = [...children.values()].some((child) => child.isWritten);
    if (isWritten && !hasWritten) written.add(path);
    if (isRemoved && !isWritten) removed.add(path);
    for (const [name, child] of children) waiting.push([path + separator + name, child]);
  }
  return [[...written].sort(), [...removed].sort()];
}

/** Once the script has ended, its temporary files go, and so does a folder that holds nothing. */
export function tidySetAside(capture: string): void {
  const folders = entriesIn(capture, JOURNAL_FILE).flatMap(({ folder }) => folder ?? []);
  for (const folder of new Set(folders.filter((each) => each.endsWith(setAsideFolderOf(''))))) {
    const remove = (path: string): void => {
      attempt(() => {
        rmSync(path, { recursive: true, force: true });
      });
    };
    const temporary = attempt(() => readFileSync(join(folder, 'temporary'), 'utf8'));
    if (temporary && /^attnscope-[\da-f]{8}$/.test(basename(temporary))) remove(temporary);
    for (const name of ['temporary', 'commands']) remove(join(folder, name));
    if (attempt(() => readdirSync(join(folder, 'files')).length) === 0) remove(folder);
  }
}
