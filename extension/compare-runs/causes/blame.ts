/** Chooses one line in each model for a cause. */
import type { Operation } from '../../capture/operation-schema';
import type { Both, CodeLine } from '../../protocol/comparison';
import { isInLibrary, lineOf, type Trace } from '../trace/trace';

/** Two models share their code if this share of the lines of one are in the other too. */
const SHARED_LINES = 0.6;

/** `suspects` has the likeliest first. Where one model is an edit of the other, an edited line wins. */
export function blame(
  suspects: Both<(Operation | undefined)[]>,
  traces: Both<Trace>,
): Both<CodeLine | undefined> {
  const texts = traces.map(({ operations }) => new Set(operations.map(textOf)));
  const [a, b] = suspects.map((own, side) => {
    const located = own.filter((each) => each?.location).filter((each) => each !== undefined);
    const isEdited = (text: string): boolean => !texts[1 - side].has(text);
    const isCopy =
      [...texts[side]].filter(isEdited).length <= (1 - SHARED_LINES) * texts[side].size;
    const edited = isCopy ? located.find((each) => isEdited(textOf(each))) : undefined;
    const chosen = edited ?? located.at(0);
    return chosen && lineOf(chosen);
  });
  return [a, b];
}

function textOf({ location }: Operation): string {
  return location?.text ?? '';
}

/** A line in a library is shown beside the user's own call, which is what they can change. */
export function placeFor(line: CodeLine, call: CodeLine): CodeLine & { library?: CodeLine } {
  return isInLibrary(line) && call.file && !isInLibrary(call) ? { ...call, library: line } : line;
}
