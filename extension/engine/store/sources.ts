/** Finds the files that a capture from another machine names, in the user's own folders. */
import { readFileSync, statSync } from 'node:fs';
import { join, posix, win32 } from 'node:path';
import type { Capture } from '../../capture/capture';
import { SOURCES_FILE } from '../../capture/names';
import type { SourceLine } from '../../capture/schema';
import { cellIn, isCell } from '../../model/cells';
import { groupBy } from '../../model/group-by';
import type { Diagnosis, LoadedSource } from '../../protocol/engine-messages';
import type { Place } from '../../protocol/report';
import { attempt } from '../attempt';
import { cellLines } from './cell-lines';
import { entriesIn } from './json-lines';

const LARGEST_SOURCE = 2 ** 22;
const MAX_FILES = 1000;
const DEEPEST_PATH = 12;
const MAX_LOADED = 10_000;

export function loadedSourcesIn(capture: string): LoadedSource[] {
  return entriesIn(capture, SOURCES_FILE)
    .flatMap(({ file, sha256 }) => (file && sha256 ? [{ file, sha256 }] : []))
    .slice(0, MAX_LOADED);
}

export function loadedCopiesIn(capture: string): string[] {
  return [...new Set(entriesIn(capture, SOURCES_FILE).flatMap(({ copy }) => copy ?? []))];
}

/**
 * A file counts as the same only if it has the lines that the probe saw. Those may have moved.
 * Returns the lines that their file on this machine no longer has.
 */
export function findSources(capture: Capture, roots: string[]): Place[] {
  const byFile = groupBy(linesIn(capture), ({ file }) => file);
  // A kernel ran its cells as they were in the editor, which need not be as they are saved.
  const isLive = capture.manifest.command.some(isCell);
  const files = [...byFile].filter(([file]) => !(isLive && isCell(file)));
  return files.slice(0, MAX_FILES).flatMap(([file, lines]) => {
    const texts = [...new Set(lines.map(({ text }) => text))].filter(Boolean);
    const best = candidatesFor(file, roots)
      .map((path) => ({ path, numbers: lineNumbersIn(path) }))
      .map((each) => ({ ...each, found: texts.filter((text) => each.numbers.has(text)).length }))
      .filter(({ found }) => found > 0 && 2 * found >= texts.length)
      .sort((a, b) => b.found - a.found)
      .at(0);
    if (best) for (const line of lines) moveTo(line, best.path, best.numbers);
    const now = [...(best?.numbers ?? lineNumbersIn(file)).keys()];
    // The probe cuts a long line short.
    const gone = texts.filter(
      (text) => now.length > 0 && !now.some((each) => each.startsWith(text)),
    );
    const numbers = lines.filter(({ text }) => gone.includes(text)).map(({ line }) => line);
    return [...new Set(numbers)].map((line) => ({ file: best?.path ?? file, line }));
  });
}

/** The script in a capture's command. Its file is the longest ending of its path under a root. */
export function scriptOf({ manifest }: Capture, roots: string[]): Diagnosis['script'] {
  const { command, cwd } = manifest;
  const cell = command.find(isCell);
  if (cell !== undefined) return { name: win32.basename(cell) };
  const given = command.slice(1).find((word) => /\.(py|ipynb)$/.test(word));
  const module = command.includes('-m') ? command.at(command.lastIndexOf('-m') + 1) : undefined;
  if (given === undefined) return module === undefined ? undefined : { name: module };
  const isAbsolute = posix.isAbsolute(given) || win32.isAbsolute(given);
  const file = candidatesFor(isAbsolute ? given : `${cwd}/${given}`, roots).find((path) =>
    attempt(() => statSync(path).isFile()),
  );
  return { name: win32.basename(given), file };
}

function moveTo(line: SourceLine, file: string, numbers: Map<string, number[]>): void {
  const distance = (number: number): number => Math.abs(number - line.line);
  const nearest = numbers.get(line.text)?.sort((a, b) => distance(a) - distance(b));
  Object.assign(line, { file, line: nearest?.[0] ?? line.line });
}

/** Every ending of the path under every root, the longest first. None leads out of its root. */
function candidatesFor(file: string, roots: string[]): string[] {
  const parts = file.split(/[\\/]/).filter((part) => !['', '.', '..'].includes(part));
  const endings = parts.slice(-DEEPEST_PATH).map((_, at, last) => last.slice(at));
  return endings.flatMap((ending) => roots.map((root) => join(root, ...ending)));
}

function lineNumbersIn(path: string): Map<string, number[]> {
  // Most candidates do not exist, and a capture may name anything.
  const file = attempt(() => statSync(path));
  const isSource = file?.isFile() && file.size <= LARGEST_SOURCE;
  const cell = cellIn(path);
  const lines =
    (isSource ? attempt(() => readFileSync(path, 'utf8').split('\n')) : cell && cellLines(cell)) ??
    [];
  const numbers = lines.map((_, at) => at + 1);
  return groupBy(numbers, (number) => lines[number - 1].trim());
}

function linesIn({ processes, sites, calls, layouts }: Capture): SourceLine[] {
  const seen = new Set<object>([processes, sites, calls, layouts]);
  for (const { operations } of processes)
    for (const { location } of operations.values()) if (location) seen.add(location);
  const lines: SourceLine[] = [];
  for (const value of seen) {
    if ('file' in value && 'line' in value && 'text' in value) lines.push(value as SourceLine);
    for (const inner of Object.values(value) as unknown[]) {
      const isNumbers = Array.isArray(inner) && typeof inner[0] === 'number';
      if (typeof inner === 'object' && inner !== null && !isNumbers) seen.add(inner);
    }
  }
  return lines;
}
