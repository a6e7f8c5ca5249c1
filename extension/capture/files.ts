/** Reads untrusted files: links are not followed, and sizes are limited. */
import { closeSync, lstatSync, openSync, readFileSync, readSync, type Stats } from 'node:fs';
import { messageOf } from '../model/format';
import { CaptureError } from './capture';
import { LIMITS, pastLimit } from './limits';

const CHUNK_BYTES = 2 ** 20;
const NEWLINE = 0x0a;
const decoder = new TextDecoder();

export function reading<T>(path: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    if (error instanceof CaptureError) throw error;
    throw new CaptureError(`${path} cannot be read: ${messageOf(error)}.`);
  }
}

/** Undefined if the path does not exist. Rejects links, and pipes, which could block forever. */
export function entryAt(path: string, expected: 'file' | 'folder'): Stats | undefined {
  const stats = reading(path, () => lstatSync(path, { throwIfNoEntry: false }));
  if (!stats || kindOf(stats) === expected) return stats;
  throw new CaptureError(`${path} is a ${kindOf(stats)}, but should be a ${expected}.`);
}

export function kindOf(stats: Stats): string {
  if (stats.isFile()) return 'file';
  if (stats.isDirectory()) return 'folder';
  return stats.isSymbolicLink() ? 'symbolic link' : 'pipe, socket or device';
}

export function readText(path: string, mostBytes: number): string | undefined {
  const stats = entryAt(path, 'file');
  if (stats && stats.size > mostBytes) throw pastLimit(path, mostBytes, 'bytes');
  return stats && reading(path, () => decoder.decode(readFileSync(path)));
}

export function countLines(path: string): number {
  const file = reading(path, () => openSync(path, 'r'));
  try {
    const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
    let lines = 0;
    for (let filled; (filled = reading(path, () => readSync(file, buffer))) > 0;) {
      const chunk = buffer.subarray(0, filled);
      for (let at = -1; (at = chunk.indexOf(NEWLINE, at + 1)) >= 0;) lines++;
    }
    return lines;
  } finally {
    closeSync(file);
  }
}

/**
 * The lines in a file's first `size` bytes, so that reading a growing log ends. A last line with no
 * newline is incomplete, and is skipped.
 */
export function* linesOf(path: string, size: number): Generator<[number, string]> {
  const file = reading(path, () => openSync(path, 'r'));
  try {
    let [number, length] = [1, 0];
    let parts: Buffer[] = [];
    for (let position = 0; position < size; position += CHUNK_BYTES) {
      const buffer = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, size - position));
      const filled = reading(path, () => readSync(file, buffer, { position }));
      for (let start = 0; start < filled;) {
        const newline = buffer.indexOf(NEWLINE, start);
        const end = newline < 0 ? filled : Math.min(newline, filled);
        length += end - start;
        if (length > LIMITS.lineBytes)
          throw pastLimit(`${path}, line ${number},`, LIMITS.lineBytes, 'bytes');
        if (end > start) parts.push(buffer.subarray(start, end));
        if (end === filled) break;
        yield [number++, length > 0 ? decoder.decode(Buffer.concat(parts)) : ''];
        [parts, length, start] = [[], 0, end + 1];
      }
    }
  } finally {
    closeSync(file);
  }
}
