/** What a check's script changed, from the probe's journal. docs/reference/set-aside.md has the rules. */
import { join } from 'node:path';
import { JOURNAL_FILE } from '../../capture/names';
import type { SetAside } from '../../protocol/report';
import { entriesIn } from './json-lines';

const MAX_LISTED = 200;

interface Change {
  isWritten: boolean;
  isRemoved: boolean;
  children: Map<string, Change>;
}

const unchanged = (): Change => ({ isWritten: false, isRemoved: false, children: new Map() });

/** Undefined where a Python script changed nothing. */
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
    // Bytecode caches are not worth reporting.
    if ((added ?? gone)?.includes('__pycache__')) continue;
    if (added) at(added).isWritten = true;
    if (!gone) continue;
    const source = at(gone);
    if (to) Object.assign(at(to), { isWritten: true, children: source.children });
    Object.assign(source, unchanged(), { isRemoved: Boolean(existed) });
  }
  const [written, removed] = listed(root, separator);
  const texts = (kind: string): string[] =>
    [...new Set(entries.flatMap((entry) => entry[kind] ?? []))].slice(0, MAX_LISTED);
  const noted = ['withheld', 'refused', 'unprotected', 'wrapper'].map(texts);
  const [withheld, refused, unprotected, wrappers] = noted;
  if ([written, removed, ...noted].every(({ length }) => length === 0)) return undefined;
  return {
    folder: join(folder, 'files'),
    written: written.slice(0, MAX_LISTED),
    writtenCount: written.length,
    removed: removed.slice(0, MAX_LISTED),
    removedCount: removed.length,
    withheld,
    refused,
    unprotected,
    wrapper: wrappers.at(0),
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
