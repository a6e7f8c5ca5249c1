import { existsSync, opendirSync, readdirSync, renameSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import * as z from 'zod';
import { type Capture, CaptureError } from './capture';
import { emptyCapture, foldEvents } from './events';
import { countLines, entryAt, reading, readText } from './files';
import { readHeadLog } from './head-log';
import { parseJson } from './json';
import { LIMITS, pastLimit } from './limits';
import { LogReader } from './log-reader';
import {
  COUNTS_FILE,
  EVENTS_FILE,
  FLIGHT_FILE,
  HEADS_FILE,
  HISTORY_FILE,
  MANIFEST_FILE,
  STORED_NAME,
} from './names';
import { countsSchema, flightSchema, type History, historySchema } from './run-schema';
import { FORMAT, FORMAT_VERSION, type Manifest, manifestSchema } from './schema';
import { validateCalls } from './validation';

/**
 * Larger logs are validated in a first pass, so that a bad line is found before memory fills up.
 */
const SKIMMED_PAST_BYTES = 2 ** 28;

/** After the run, the manifest records each log's length, so that a truncated copy is detected. */
export function writeManifest(
  path: string,
  run: Omit<Manifest, 'format' | 'version' | 'lines'>,
): void {
  const lines = run.exit && Object.fromEntries(processFolders(path).map(nameAndLines));
  const manifest: Manifest = { format: FORMAT, version: FORMAT_VERSION, ...run, lines };
  const file = join(path, MANIFEST_FILE);
  writeFileSync(`${file}.new`, `${JSON.stringify(manifest, null, 2)}\n`);
  renameSync(`${file}.new`, file);
}

function nameAndLines(folder: string): [string, number] {
  return [basename(folder), countLines(join(folder, EVENTS_FILE))];
}

/** The folders of the processes that have begun a log. */
export function processFolders(path: string): string[] {
  const parent = join(path, 'processes');
  if (!existsSync(parent)) return [];
  return readdirSync(parent)
    .filter((name) => !isHidden(name))
    .sort(new Intl.Collator('en', { numeric: true }).compare)
    .map((name) => join(parent, name))
    .filter((folder) => existsSync(join(folder, EVENTS_FILE)));
}

/** File managers and archivers add hidden files. */
function isHidden(name: string): boolean {
  return name.startsWith('.');
}

export function readCapture(path: string): Capture {
  const capture = emptyCapture(path, readManifest(path));
  const processes = listProcesses(path);
  if (processes.reduce((sum, { logBytes }) => sum + logBytes, 0) > SKIMMED_PAST_BYTES) {
    const skimmer = new LogReader();
    for (const { folder, logBytes } of processes) skimmer.skim(join(folder, EVENTS_FILE), logBytes);
  }
  const logs = new LogReader();
  for (const { folder, logBytes } of processes) {
    const [file, firstCall] = [join(folder, EVENTS_FILE), capture.calls.length];
    const heads = join(folder, HEADS_FILE);
    foldEvents(logs.eventsIn(file, logBytes), folder, capture, {
      history: readHistory(folder),
      readHeads: entryAt(heads, 'file') && (() => readHeadLog(heads)),
      counts: readOverwritten(countsSchema, join(folder, COUNTS_FILE)),
      flight: readOverwritten(flightSchema, join(folder, FLIGHT_FILE)),
    });
    validateCalls(capture.calls.slice(firstCall), file);
  }
  const linesNow = new Map(processes.map(({ folder }) => nameAndLines(folder)));
  capture.shortLogs = Object.entries(capture.manifest.lines ?? {})
    .filter(([name, lines]) => (linesNow.get(name) ?? 0) < lines)
    .map(([name]) => `processes/${name}/${EVENTS_FILE}`);
  return capture;
}

/** All the sizes are added up first, so that too large a capture is refused unread. */
function listProcesses(path: string): { folder: string; logBytes: number }[] {
  const parent = join(path, 'processes');
  if (!entryAt(parent, 'folder')) return [];
  reading(parent, () => {
    requireOrdinaryEntries(parent);
  });
  let total = 0;
  const add = (file: string): number => {
    const bytes = entryAt(file, 'file')?.size ?? 0;
    total += bytes;
    if (total > LIMITS.textBytes)
      throw pastLimit(`With ${file}, the text of this capture`, LIMITS.textBytes, 'bytes');
    return bytes;
  };
  return processFolders(path).map((folder) => {
    for (const name of [HISTORY_FILE, COUNTS_FILE, FLIGHT_FILE]) add(join(folder, name));
    return { folder, logBytes: add(join(folder, EVENTS_FILE)) };
  });
}

function requireOrdinaryEntries(parent: string): void {
  const entries = opendirSync(parent);
  try {
    for (let count = 1, entry; (entry = entries.readSync()); count++) {
      if (count > LIMITS.processes) throw pastLimit(parent, LIMITS.processes, 'entries');
      if (entry.isFile() || isHidden(entry.name)) continue;
      const folder = join(parent, entry.name);
      // Otherwise an unreadable log would look like a process that never logged anything.
      if (entryAt(folder, 'folder')) entryAt(join(folder, EVENTS_FILE), 'file');
    }
  } finally {
    entries.closeSync();
  }
}

function readHistory(folder: string): History | undefined {
  const file = join(folder, HISTORY_FILE);
  const text = readText(file, LIMITS.historyBytes);
  // A full disk leaves it empty.
  return text ? parseJson(historySchema, text, file, LIMITS.historyParts) : undefined;
}

/** It is overwritten in place, so a kill or a reader can catch it empty or half written. */
function readOverwritten<T>(schema: z.ZodType<T>, file: string): T | undefined {
  const text = readText(file, LIMITS.flightBytes) ?? '';
  try {
    return parseJson(schema, text, file);
  } catch {
    return undefined;
  }
}

export function readManifest(path: string): Manifest {
  const file = join(path, MANIFEST_FILE);
  if (!existsSync(path)) {
    throw new CaptureError(
      STORED_NAME.test(basename(path))
        ? `The capture ${path} has been pruned to make room for newer ones, or deleted.`
        : `There is no folder at ${path}.`,
    );
  }
  const text = existsSync(file) ? readText(file, LIMITS.manifestBytes) : undefined;
  if (text === undefined)
    throw new CaptureError(`${path} is not a capture: there is no ${MANIFEST_FILE} in it.`);
  const { version } = parseJson(
    z.object({ format: z.literal(FORMAT), version: z.int() }),
    text,
    file,
  );
  if (version < 1 || version > FORMAT_VERSION) {
    throw new CaptureError(
      `${file} is in capture format ${version}, and this Attnscope reads formats 1 to ${FORMAT_VERSION}.`,
    );
  }
  return parseJson(manifestSchema, text, file);
}
