/** Which of a store's old captures make room for a new one. docs/captures.md has the rules. */
import {
  lstatSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { hostname } from 'node:os';
import { basename, dirname, join } from 'node:path';
import * as z from 'zod';
import { readManifest } from '../capture/folder';

export const CAPTURES_KEPT = 10;
const COMMANDS_KEPT = 10;
export const BYTES_KEPT = 10 * 2 ** 30;
const ABANDONED_AFTER_MS = 30 * 24 * 3600 * 1000;

/** Only a folder that has this file, and still bears the name in it, is the store's to delete. */
const TICKET = '.prunable';
const ticketSchema = z.object({ name: z.string(), machine: z.string(), pid: z.int().positive() });
type Ticket = z.infer<typeof ticketSchema>;

export function markPrunable(folder: string): void {
  const ticket: Ticket = { name: basename(folder), machine: thisMachine(), pid: process.pid };
  writeFileSync(join(folder, TICKET), JSON.stringify(ticket));
}

/** It would be pruned along with a stored capture that it lies in. */
export function spareFoldersAround(folder: string): void {
  for (let outer = realpathSync(folder); outer !== dirname(outer); outer = dirname(outer)) {
    if (ticketOf(outer)) rmSync(join(outer, TICKET), { force: true });
  }
}

export function newestFirst(store: string): string[] {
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

export function prune(store: string): void {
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

export function attempt<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

export function codeOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException).code;
}
