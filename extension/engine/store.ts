import { existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { messageOf } from '../model/format';
import type { CheckRequest } from '../protocol/engine-messages';
import { CheckProblem } from '../protocol/report';

export const CAPTURES_KEPT = 10;
const STORED_NAME = /^\d{8}T\d{9}Z-\w{6}$/;

export function createCaptureFolder(destination: CheckRequest['destination']): string {
  const parent = resolve('folder' in destination ? destination.folder : destination.store);
  try {
    if ('folder' in destination && existsSync(parent) && readdirSync(parent).length > 0) {
      throw new Error('it is not empty');
    }
    mkdirSync(parent, { recursive: true });
    const folder = 'folder' in destination ? parent : nextInStore(parent);
    // A capture holds the user's data.
    writeFileSync(join(folder, '.gitignore'), '*\n');
    return folder;
  } catch (error) {
    throw new CheckProblem({
      code: 'usage',
      message: `The capture cannot go in ${parent}: ${messageOf(error)}.`,
      nextStep: 'Choose a new or empty folder that you can write to.',
    });
  }
}

function nextInStore(store: string): string {
  const stored = readdirSync(store)
    .filter((name) => STORED_NAME.test(name))
    .sort();
  for (const name of stored.slice(0, 1 - CAPTURES_KEPT)) {
    rmSync(join(store, name), { recursive: true, force: true });
  }
  return mkdtempSync(join(store, `${new Date().toISOString().replace(/[-:.]/g, '')}-`));
}
