/** Where a capture goes, and which are in a store. docs/reference/captures.md has the rules. */
import { chmodSync, lstatSync, mkdirSync, mkdtempSync, readdirSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { readManifest } from '../../capture/folder';
import { IGNORE_FILE } from '../../capture/names';
import { usage } from '../../common/problems';
import { messageOf } from '../../model/format';
import type { StoredRun } from '../../protocol/comparison';
import type { CheckRequest } from '../../protocol/check-request';
import { attempt, codeOf } from '../attempt';
import { markPrunable, newestFirst, protectParents, prune } from './pruning';

const PRIVATE = 0o700;
const NOT_EMPTY = 'it is not empty';

export function createCaptureFolder(destination: CheckRequest['destination']): string {
  const path = resolve('folder' in destination ? destination.folder : destination.store);
  try {
    return 'folder' in destination ? placeAt(path) : nextInStore(path);
  } catch (error) {
    throw usage(
      `The capture cannot go in ${path}: ${messageOf(error)}.`,
      'Choose a new or empty folder that you can write to.',
    );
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
  protectParents(folder);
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
  markPrunable(folder);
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
