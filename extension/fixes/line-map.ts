/** Where the lines of a text went when it was edited. */
import { diffArrays } from 'diff';

/** With more changed lines than this, no line is tracked. */
const MAX_EDITS = 1000;

export interface MovedLine {
  line: number;
  /** It is changed or gone, and `line` is what took its place. */
  isEdited: boolean;
}

/** Lines count from 1. A line whose indentation changed counts as moved, not edited. */
export function lineMap(before: string, after: string): (line: number) => MovedLine {
  const [old, now] = [before, after].map((text) => text.split('\n').map((line) => line.trim()));
  const moved: MovedLine[] = [];
  let next = 1;
  const changes = diffArrays(old, now, { maxEditLength: MAX_EDITS }) ?? [];
  changes.forEach(({ added, removed, count }, at) => {
    const replacements = changes.at(at + 1)?.added ? changes[at + 1].count : 1;
    for (let index = 0; index < count && !added; index++) {
      const line = next + (removed ? Math.min(index, replacements - 1) : index);
      moved.push({ line: Math.min(line, now.length), isEdited: removed });
    }
    if (!removed) next += count;
  });
  return (line) => moved.at(line - 1) ?? { line: Math.min(line, now.length), isEdited: true };
}
