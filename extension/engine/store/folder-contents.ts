/** How much a folder holds, and when that last changed. */
import { lstatSync, readdirSync } from 'node:fs';
import { join } from 'node:path';

/** File managers leave these in any folder that they show. */
export const STRAY_FILES = ['.DS_Store', 'Thumbs.db'];

export function contentsOf(path: string): { bytes: number; changedAt: number } {
  const stats = lstatSync(path);
  const total = { bytes: stats.isFile() ? stats.size : 0, changedAt: stats.mtimeMs };
  for (const name of stats.isDirectory() ? readdirSync(path) : []) {
    const { bytes, changedAt } = contentsOf(join(path, name));
    total.bytes += bytes;
    total.changedAt = Math.max(total.changedAt, changedAt);
  }
  return total;
}
