import { existsSync, readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import { type Capture, CaptureError } from './capture';
import { EVENTS_FILE, foldEvents, parseEvents, parseJson } from './events';
import { type Flight, flightSchema, type History, historySchema } from './run-schema';
import { safetensorsSource } from './safetensors';
import { FORMAT, FORMAT_VERSION, type Manifest, manifestSchema } from './schema';

const MANIFEST_FILE = 'manifest.json';
const HISTORY_FILE = 'history.json';
const FLIGHT_FILE = 'flight.json';

export function writeManifest(path: string, run: Omit<Manifest, 'format' | 'version'>): void {
  const manifest: Manifest = { format: FORMAT, version: FORMAT_VERSION, ...run };
  const file = join(path, MANIFEST_FILE);
  writeFileSync(`${file}.new`, `${JSON.stringify(manifest, null, 2)}\n`);
  renameSync(`${file}.new`, file);
}

function isCapture(path: string): boolean {
  return existsSync(join(path, MANIFEST_FILE));
}

/** The folders of the processes that have begun a log. */
export function processFolders(path: string): string[] {
  const parent = join(path, 'processes');
  if (!existsSync(parent)) return [];
  return readdirSync(parent)
    .sort((a, b) => a.localeCompare(b, 'en', { numeric: true }))
    .map((name) => join(parent, name))
    .filter((folder) => existsSync(join(folder, EVENTS_FILE)));
}

export function readCapture(path: string): Capture {
  if (!isCapture(path)) {
    throw new CaptureError(`${path} is not a capture: there is no ${MANIFEST_FILE} in it.`);
  }
  const manifest = readManifest(join(path, MANIFEST_FILE));
  const capture: Capture = {
    path,
    manifest,
    processes: [],
    sites: [],
    calls: [],
    layouts: [],
    source: safetensorsSource,
  };
  for (const folder of processFolders(path)) {
    const file = join(folder, EVENTS_FILE);
    foldEvents(parseEvents(readText(file), file), folder, capture, {
      history: readHistory(folder),
      flight: readFlight(folder),
    });
  }
  return capture;
}

export function readHistory(folder: string): History | undefined {
  const file = join(folder, HISTORY_FILE);
  return existsSync(file) ? parseJson(historySchema, readText(file), file) : undefined;
}

/** It is overwritten in place, so a kill or a reader can catch it empty or half written. */
function readFlight(folder: string): Flight | undefined {
  const file = join(folder, FLIGHT_FILE);
  try {
    return parseJson(flightSchema, readText(file), file);
  } catch {
    return undefined;
  }
}

function readManifest(file: string): Manifest {
  const text = readText(file);
  const { version } = parseJson(
    z.object({ format: z.literal(FORMAT), version: z.int() }),
    text,
    file,
  );
  if (version !== FORMAT_VERSION) {
    throw new CaptureError(
      `${file} is in capture format ${version}, and this Attnscope reads format ${FORMAT_VERSION}.`,
    );
  }
  return parseJson(manifestSchema, text, file);
}

function readText(file: string): string {
  return new TextDecoder().decode(readFileSync(file));
}
