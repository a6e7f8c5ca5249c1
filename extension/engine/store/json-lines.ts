/** The lists that all of a run's processes append to. A damaged line is left out. */
import { join } from 'node:path';
import { entryAt, linesOf } from '../../capture/files';
import { attempt } from '../attempt';

const MAX_BYTES = 2 ** 27;
const LONGEST_TEXT = 4096;

/** Each line's strings, with "true" for a flag that is set. */
export function entriesIn(capture: string, name: string): Partial<Record<string, string>>[] {
  const file = join(capture, name);
  const entries: Record<string, string>[] = [];
  attempt(() => {
    const size = entryAt(file, 'file')?.size ?? 0;
    for (const [, line] of linesOf(file, Math.min(size, MAX_BYTES))) {
      const fields = attempt(() => Object.entries(JSON.parse(line) as object)) ?? [];
      const texts = fields
        .filter(([, value]) => typeof value === 'string' || value === true)
        .map(([key, value]): [string, string] => [key, String(value).slice(0, LONGEST_TEXT)]);
      if (texts.length > 0) entries.push(Object.fromEntries(texts));
    }
  });
  return entries;
}
