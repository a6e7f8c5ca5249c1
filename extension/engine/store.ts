/** Where a capture goes, and which old ones make room for it. docs/captures.md has the rules. */
import {
  chmodSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { hostname } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import * as z from 'zod';
import { readManifest } from '../capture/folder';
import { messageOf } from '../model/format';
import type { StoredRun } from '../protocol/comparison';
import type { CheckRequest } from '../protocol/engine-messages';
import { CheckProblem } from '../protocol/report';

export const CAPTURES_KEPT = 10;
export const COMMANDS_KEPT = 10;
export const BYTES_KEPT = 10 * 2 ** 30;
const ABANDONED_AFTER_MS = 30 * 24 * 3600 * 1000;
const PRIVATE = 0o700;
const IGNORE_FILE = '.gitignore';
const NOT_EMPTY = 'it is not empty';

/** Only a folder that has this file, and still bears the name in it, is the store's to delete. */
const TICKET = '.prunable';
const ticketSchema = z.object({ name: z.string(), machine: z.string(), pid: z.int().positive() });
type Ticket = z.infer<typeof ticketSchema>;

export function createCaptureFolder(destination: CheckRequest['destination']): string {
  const path = resolve('folder' in destination ? destination.folder : destination.store);
  try {
    return 'folder' in destination ? placeAt(path) : nextInStore(path);
  } catch (error) {
    throw new CheckProblem({
      code: 'usage',
      message: `The capture cannot go in ${path}: ${messageOf(error)}.`,
      nextStep: 'Choose a new or empty folder that you can write to.',
    });
  }
}

function placeAt(folder: string): string {
  mkdirSync(folder, { recursive: true });
  if (readdirSync(folder).length > 0) throw new Error(NOT_EMPTY);
  claim(folder);
  // A mounted or shared folder may not be the user's to change.
  attempt(() => {
    chmodSync(folder, PRIVATE);
  });
  // It would be pruned along with a stored capture that it lies in.
  for (let outer = realpathSync(folder); outer !== dirname(outer); outer = dirname(outer)) {
    if (ticketOf(outer)) rmSync(join(outer, TICKET), { force: true });
  }
  return folder;
}

/** Keeps the user's data out of git. Of two checks that found the folder empty, one fails here. */
function claim(folder: string): void {
  try {
    writeFileSync(join(folder, IGNORE_FILE), '*\n', { flag: 'wx' });
  } catch (error) {
    throw codeOf(error) === 'EEXIST' ? new Error(NOT_EMPTY) : error;
  }
}

function nextInStore(store: string): string {
  mkdirSync(store, { recursive: true, mode: PRIVATE });
  prune(store);
  const folder = mkdtempSync(join(store, `${new Date().toISOString().replace(/[-:.]/g, '')}-`));
  claim(folder);
  const ticket: Ticket = { name: basename(folder), machine: thisMachine(), pid: process.pid };
  writeFileSync(join(folder, TICKET), JSON.stringify(ticket));
  return folder;
}

export function storedRuns(store: string): StoredRun[] {
  return (attempt(() => newestFirst(store)) ?? []).flatMap(
    (capture) =>
      attempt(() => ({
        capture,
        command: readManifest(capture).command,
        startedMs: lstatSync(join(capture, IGNORE_FILE)).mtimeMs,
      })) ?? [],
  );
}

function newestFirst(store: string): string[] {
  return readdirSync(store, { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => join(store, name))
    .sort()
    .reverse();
}

/** Each recent command's last capture is the "before" of that command's next. */
function lastOfEachCommand(folders: string[]): string[] {
  const byCommand = new Map<string, string>();
  for (const folder of folders.filter(ticketOf)) {
    const { command = [], cwd } = attempt(() => readManifest(folder)) ?? {};
    const key = JSON.stringify([cwd, command]);
    if (command.length > 0 && !byCommand.has(key)) byCommand.set(key, folder);
  }
  return [...byCommand.values()].slice(0, COMMANDS_KEPT);
}

function prune(store: string): void {
  const folders = newestFirst(store);
  const lastOnes = lastOfEachCommand(folders);
  const room = { captures: CAPTURES_KEPT - 1, bytes: BYTES_KEPT };
  for (const folder of new Set([...lastOnes, ...folders])) {
    // Another check may be pruning the same folder, and that is no reason to refuse this one.
    attempt(() => {
      const ticket = ticketOf(folder);
      if (!ticket) return;
      const { bytes, changedAt } = contentsOf(folder);
      if (mayBeInUse(folder, ticket, changedAt)) return;
      const isLast = lastOnes.includes(folder);
      const fits = (isLast || room.captures > 0) && bytes <= room.bytes;
      if (fits || folder === lastOnes[0]) {
        room.captures -= Number(!isLast);
        room.bytes -= bytes;
      } else remove(folder);
    });
  }
}

function ticketOf(folder: string): Ticket | undefined {
  const ticket = attempt(() =>
    ticketSchema.parse(JSON.parse(readFileSync(join(folder, TICKET), 'utf8'))),
  );
  return ticket?.name === basename(folder) ? ticket : undefined;
}

function mayBeInUse(folder: string, { machine, pid }: Ticket, changedAt: number): boolean {
  // An engine reads its capture after the script has ended, but runs one script at a time.
  if (machine === thisMachine()) return pid !== process.pid && isAlive(pid);
  const hasEnded = attempt(() => readManifest(folder).exit) !== undefined;
  return !hasEnded && Date.now() - changedAt < ABANDONED_AFTER_MS;
}

/** A cluster's nodes and containers share a home folder, but not process ids. */
function thisMachine(): string {
  const namespace = '/proc/self/ns/pid';
  return `${hostname()} ${attempt(() => readlinkSync(namespace)) ?? ''}`;
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) !== 'ESRCH';
  }
}

function contentsOf(path: string): { bytes: number; changedAt: number } {
  const stats = lstatSync(path);
  const total = { bytes: stats.isFile() ? stats.size : 0, changedAt: stats.mtimeMs };
  for (const name of stats.isDirectory() ? readdirSync(path) : []) {
    const { bytes, changedAt } = contentsOf(join(path, name));
    total.bytes += bytes;
    total.changedAt = Math.max(total.changedAt, changedAt);
  }
  return total;
}

/** The ticket goes last, so that the next check finishes a removal that was interrupted. */
function remove(folder: string): void {
  const contents = readdirSync(folder).filter((name) => name !== TICKET);
  for (const name of [...contents, ''])
    rmSync(join(folder, name), { recursive: true, force: true });
}

function attempt<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

function codeOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException).code;
}
