import { mkdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { readCapture, writeManifest } from '../../extension/capture/folder';

/** Moves one fork's record out of the folder that they all share, into a capture of its own. */
export function captureOfFork(shared: string, name: string, { pid, status }: Fork) {
  const folder = join(shared, name);
  mkdirSync(join(folder, 'processes'), { recursive: true });
  renameSync(join(shared, 'processes', String(pid)), join(folder, 'processes', '1'));
  const exit = status < 0 ? { code: null, signal: `${-status}` } : { code: status, signal: null };
  writeManifest(folder, { command: ['python'], cwd: shared, exit });
  return readCapture(folder);
}

export interface Fork {
  pid: number;
  status: number;
}
