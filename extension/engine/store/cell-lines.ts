/** The lines of one cell in a saved notebook. */
import { readFileSync, statSync } from 'node:fs';
import * as z from 'zod';
import type { CellPlace } from '../../model/cells';
import { attempt } from '../attempt';

/** Outputs make a notebook much larger than a source file. */
const LARGEST_NOTEBOOK = 2 ** 26;
const notebookSchema = z.object({
  cells: z.array(z.object({ source: z.union([z.string(), z.array(z.string())]) })),
});

/** Empty if it cannot be read. */
export function cellLines({ notebook, index }: CellPlace): string[] {
  const lines = attempt(() => {
    const file = statSync(notebook);
    if (!file.isFile() || file.size > LARGEST_NOTEBOOK) return [];
    const text = new TextDecoder().decode(readFileSync(notebook));
    const source = notebookSchema.parse(JSON.parse(text)).cells.at(index)?.source ?? '';
    return [source].flat().join('').split('\n');
  });
  return lines ?? [];
}
