/** Removes the folders that hold a check's copies. docs/reference/set-aside.md has the rules. */
import { existsSync, lstatSync, readdirSync, readFileSync, rmdirSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { IGNORE_FILE, JOURNAL_FILE } from '../../capture/names';
import { attempt } from '../attempt';
import { contentsOf, STRAY_FILES } from './folder-contents';
import { entriesIn } from './json-lines';

const SUFFIX = '.set-aside';
/** The entries that the probe creates. */
const OWN_ENTRIES = ['files', 'commands', 'temporary', 'capture', IGNORE_FILE, ...STRAY_FILES];
/** What a kill leaves of a file that was being copied. */
const PARTIAL_COPY = /^\.\d+-\d+$/;
/** A capture that is not beside its copies may be in use on a disk that this machine lacks. */
const ABANDONED_AFTER_MS = 24 * 3600 * 1000;

/** The folder is beside the capture, not in it, because captures are shared with others. */
export function setAsideFolderOf(capture: string): string {
  return capture + SUFFIX;
}

function foldersNamedBy(capture: string): string[] {
  const folders = entriesIn(capture, JOURNAL_FILE).flatMap(({ folder }) => folder ?? []);
  return [...new Set(folders.filter((folder) => folder.endsWith(SUFFIX)))];
}

/** Once the script has ended, its temporary files go, and so does a folder that holds nothing. */
export function tidySetAside(capture: string): void {
  for (const folder of foldersNamedBy(capture)) {
    attempt(() => {
      removeTemporary(folder);
      for (const name of ['temporary', 'commands']) removeTree(join(folder, name));
      if (readdirSync(join(folder, 'files')).length === 0) removeSetAside(folder);
    });
    // The probe uses this shared folder when the capture is inside the user's project.
    if (/[\\/]attnscope[\\/]set-aside$/.test(dirname(folder))) removeOrphansIn(dirname(folder));
  }
}

export function holdsUsersFiles(folder: string): boolean {
  if (!existsSync(folder)) return false;
  if (!readdirSync(folder).every(isOwn)) return true;
  // Tidying is a check's last change, so any newer file was changed by the user.
  const isTidied = !existsSync(join(folder, 'temporary'));
  const changedAt = attempt(() => contentsOf(join(folder, 'files')).changedAt) ?? 0;
  return isTidied && changedAt > lstatSync(folder).mtimeMs;
}

const isOwn = (name: string): boolean => OWN_ENTRIES.includes(name) || PARTIAL_COPY.test(name);

/** Entry by entry, so that a file that the user adds meanwhile stays. */
export function removeSetAside(folder: string): void {
  if (!existsSync(folder)) return;
  removeTemporary(folder);
  for (const name of readdirSync(folder).filter(isOwn)) removeTree(join(folder, name));
  rmdirSync(folder);
}

/** Removes the folders whose capture was renamed, deleted or replaced. */
export function removeOrphansIn(parent: string): void {
  const names = attempt(() => readdirSync(parent)) ?? [];
  for (const folder of names.filter((name) => name.endsWith(SUFFIX)).map((n) => join(parent, n))) {
    attempt(() => {
      // A capture that the user gave such a name has no such file.
      const capture = readFileSync(join(folder, 'capture'), 'utf8');
      const isBeside = basename(setAsideFolderOf(capture)) === basename(folder);
      const isOrphan = isBeside
        ? !existsSync(folder.slice(0, -SUFFIX.length))
        : !foldersNamedBy(capture).includes(folder) &&
          Date.now() - contentsOf(folder).changedAt > ABANDONED_AFTER_MS;
      if (isOrphan && !holdsUsersFiles(folder)) removeSetAside(folder);
    });
  }
}

function removeTemporary(folder: string): void {
  attempt(() => {
    const temporary = readFileSync(join(folder, 'temporary'), 'utf8');
    if (/^attnscope-[\da-f]{8}$/.test(basename(temporary))) removeTree(temporary);
  });
}

function removeTree(path: string): void {
  rmSync(path, { recursive: true, force: true });
}
