/** The files by which a process keeps a stored capture from being pruned. */
import { randomUUID } from 'node:crypto';
import { existsSync, readlinkSync, rmSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join, resolve } from 'node:path';
import { attempt } from '../attempt';

/**
 * A folder may be pruned only if it has this file, and the file holds the folder's current name.
 */
export const PRUNABLE_MARKER = '.prunable';
export const READER_PREFIX = '.reader-';

/** A cluster's nodes and containers share a home folder, but not process ids. */
export function thisProcess(): { machine: string; pid: number } {
  const namespace = attempt(() => readlinkSync('/proc/self/ns/pid')) ?? '';
  return { machine: `${hostname()} ${namespace}`, pid: process.pid };
}

/**
 * Protects stored captures from pruning until the returned function is called or this process ends.
 */
export function holdCaptures(folders: string[]): () => void {
  const files = folders
    .filter((folder) => existsSync(join(folder, PRUNABLE_MARKER)))
    .map((folder) => resolve(folder, READER_PREFIX + randomUUID()));
  for (const file of files) {
    attempt(() => {
      writeFileSync(file, JSON.stringify(thisProcess()));
    });
  }
  return () => {
    for (const file of files) {
      attempt(() => {
        rmSync(file);
      });
    }
  };
}
