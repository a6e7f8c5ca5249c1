/** A source file as it is on the disk. A capture may name anything. */
import { createHash } from 'node:crypto';
import { readFile, stat } from 'node:fs/promises';

const LARGEST_SOURCE = 2 ** 24;

export interface DiskFile {
  /** Changes whenever the content may have. */
  stamp: string;
  text: string;
  sha256: string;
}

/** Undefined where there is no such file, and `known` itself where it has not been touched. */
export async function readSource(path: string, known?: DiskFile): Promise<DiskFile | undefined> {
  try {
    const found = await stat(path);
    if (!found.isFile() || found.size > LARGEST_SOURCE) return undefined;
    const stamp = [found.ino, found.size, found.mtimeMs, found.ctimeMs].join();
    if (stamp === known?.stamp) return known;
    const bytes = await readFile(path);
    // As the probe's capture/sources.py computes it.
    const hash = createHash('sha256').update(normalised(bytes.toString('latin1')), 'latin1');
    return { stamp, text: normalised(new TextDecoder().decode(bytes)), sha256: hash.digest('hex') };
  } catch {
    return undefined;
  }
}

/** The editor mends mixed line endings when it opens a file. */
export function normalised(text: string): string {
  return text.replaceAll('\r\n', '\n');
}
