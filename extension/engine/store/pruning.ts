/** Which of a store's old captures make room for a new one. docs/reference/captures.md has the rules. */
import {
  type Dirent,
  lstatSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmdirSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import * as z from 'zod';
import { readManifest } from '../../capture/folder';
import { isProcessFile, isRunFile } from '../../capture/names';
import { attempt, codeOf } from '../attempt';
import { pidOfFolder } from '../script/running-script';
import { contentsOf, STRAY_FILES } from './folder-contents';
import { PRUNABLE_MARKER, READER_PREFIX, thisProcess } from './holders';
import {
  holdsUsersFiles,
  removeOrphansIn,
  removeSetAside,
  setAsideFolderOf,
} from './set-aside-folder';

export const CAPTURES_KEPT = 10;
const COMMANDS_KEPT = 10;
export const BYTES_KEPT = 10 * 2 ** 30;
const ABANDONED_AFTER_MS = 30 * 24 * 3600 * 1000;

const holderSchema = z.object({ machine: z.string(), pid: z.int().positive() });
const markerSchema = holderSchema.extend({ name: z.string() });
type Marker = z.infer<typeof markerSchema>;

export function markPrunable(folder: string): void {
  const marker: Marker = { name: basename(folder), ...thisProcess() };
  writeFileSync(join(folder, PRUNABLE_MARKER), JSON.stringify(marker));
}

/** Marks enclosing stored captures as not prunable, since pruning one would delete this folder. */
export function protectParents(folder: string): void {
  for (let outer = realpathSync(folder); outer !== dirname(outer); outer = dirname(outer)) {
    if (markerOf(outer)) rmSync(join(outer, PRUNABLE_MARKER), { force: true });
  }
}

export function newestFirst(store: string): string[] {
  return readdirSync(store, { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => join(store, name))
    .sort()
    .reverse();
}

/** The last capture of each recent command is kept, to compare with that command's next run. */
function lastOfEachCommand(folders: string[]): string[] {
  const byCommand = new Map<string, string>();
  for (const folder of folders.filter(markerOf)) {
    const { command = [], cwd } = attempt(() => readManifest(folder)) ?? {};
    const key = JSON.stringify([cwd, command]);
    if (command.length > 0 && !byCommand.has(key)) byCommand.set(key, folder);
  }
  return [...byCommand.values()].slice(0, COMMANDS_KEPT);
}

export function prune(store: string): void {
  removeOrphansIn(store);
  const folders = newestFirst(store);
  const lastOnes = lastOfEachCommand(folders);
  const room = { captures: CAPTURES_KEPT - 1, bytes: BYTES_KEPT };
  for (const folder of new Set([...lastOnes, ...folders])) {
    // Another check may be pruning the same folder, and that is no reason to refuse this one.
    attempt(() => {
      const marker = markerOf(folder);
      if (!marker) return;
      const aside = setAsideFolderOf(folder);
      const { bytes: ownBytes, changedAt } = contentsOf(folder);
      const bytes = ownBytes + (attempt(() => contentsOf(aside).bytes) ?? 0);
      const own = ownEntriesIn(folder);
      if (!own || holdsUsersFiles(aside)) return;
      if (mayBeInUse(folder, marker, changedAt) || isBeingRead(folder)) return;
      const isLast = lastOnes.includes(folder);
      const fits = (isLast || room.captures > 0) && bytes <= room.bytes;
      if (fits || folder === lastOnes[0]) {
        room.captures -= Number(!isLast);
        room.bytes -= bytes;
      } else remove(folder, own);
    });
  }
}

/** At the user's request, so a reader does not hold it. Returns why it stays, if it does. */
export function deleteStored(folder: string): string | undefined {
  const marker = markerOf(folder);
  if (!marker) return 'it was marked to be kept';
  const hasEnded = attempt(() => readManifest(folder).exit) !== undefined;
  // The editor that asks is the one that marked a cell's capture, which has no exit.
  const isAskers = marker.machine === thisProcess().machine && marker.pid === process.ppid;
  if (!hasEnded && !isAskers && mayBeInUse(folder, marker, contentsOf(folder).changedAt))
    return 'its script may still be running, from another window';
  const own = ownEntriesIn(folder);
  if (!own || holdsUsersFiles(setAsideFolderOf(folder)))
    return 'it holds files that were added or changed after the run';
  remove(folder, own);
  return undefined;
}

function markerOf(folder: string): Marker | undefined {
  const marker = attempt(() =>
    markerSchema.parse(JSON.parse(readFileSync(join(folder, PRUNABLE_MARKER), 'utf8'))),
  );
  return marker?.name === basename(folder) ? marker : undefined;
}

function mayBeInUse(folder: string, { machine, pid }: Marker, changedAt: number): boolean {
  // An engine reads its capture after the script has ended, but runs one script at a time.
  if (machine === thisProcess().machine) return pid !== process.pid && isAlive(pid);
  const hasEnded = attempt(() => readManifest(folder).exit) !== undefined;
  return !hasEnded && Date.now() - changedAt < ABANDONED_AFTER_MS;
}

function isBeingRead(folder: string): boolean {
  const readers = readdirSync(folder).filter((name) => name.startsWith(READER_PREFIX));
  return readers.some((name) => {
    const file = join(folder, name);
    const reader = attempt(() => holderSchema.parse(JSON.parse(readFileSync(file, 'utf8'))));
    if (reader?.machine === thisProcess().machine) return isAlive(reader.pid);
    return Date.now() - (attempt(() => lstatSync(file).mtimeMs) ?? 0) < ABANDONED_AFTER_MS;
  });
}

/** Its entries, each folder after its contents. Undefined if any was not written by a check. */
function ownEntriesIn(folder: string, depth = 0): Dirent[] | undefined {
  const own: Dirent[] = [];
  for (const entry of readdirSync(folder, { withFileTypes: true })) {
    if (!isOwn(entry, depth)) return undefined;
    const inner = entry.isDirectory() ? ownEntriesIn(join(folder, entry.name), depth + 1) : [];
    if (!inner) return undefined;
    for (const each of [...inner, entry]) own.push(each);
  }
  return own;
}

function isOwn(entry: Dirent, depth: number): boolean {
  const { name } = entry;
  if (entry.isDirectory())
    return depth === 0 ? name === 'processes' : depth === 1 && pidOfFolder(name) > 0;
  if (!entry.isFile()) return false;
  if (STRAY_FILES.includes(name)) return true;
  if (depth === 0)
    return isRunFile(name) || name === PRUNABLE_MARKER || name.startsWith(READER_PREFIX);
  return depth === 2 && isProcessFile(name);
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) !== 'ESRCH';
  }
}

/** Entry by entry, so that a file that the user adds meanwhile stays. */
function remove(folder: string, own: Dirent[]): void {
  for (const entry of own.filter(({ name }) => name !== PRUNABLE_MARKER)) {
    const path = join(entry.parentPath, entry.name);
    if (entry.isDirectory()) rmdirSync(path);
    else rmSync(path, { force: true });
  }
  removeSetAside(setAsideFolderOf(folder));
  // Last, so that the next check finishes a removal that was interrupted.
  rmSync(join(folder, PRUNABLE_MARKER), { force: true });
  rmdirSync(folder);
}
