/** Works out an edit of one cell, with the whole notebook as its context. */
import { joinCells } from '../python/notebook';
import type { Outcome, SourceState } from '.';

/** Blank lines and cell magics, which must stay first. */
const OPENING = /^(\s*%%.*\r?\n)*/;

/** `state` is of the cell at `index`, as are the splices that come back. */
export function inCell(
  cells: string[],
  index: number,
  state: SourceState,
  edit: (state: SourceState) => Outcome,
): Outcome {
  const { text, starts } = joinCells(cells);
  const [start, cell] = [starts[index], cells[index]];
  const above = text.slice(0, start).split('\n').length - 1;
  const outcome = edit({ ...state, text, line: state.line && state.line + above });
  if ('declined' in outcome) return outcome;
  const top = OPENING.exec(cell)?.[0].length ?? 0;
  const splices = outcome.splices.map(({ from, to, text: added }) => {
    if (from >= start && to <= start + cell.length)
      return { from: from - start, to: to - start, text: added };
    // An import goes in this cell, since the cell with the others may not be run again.
    const isImport = from === to && /^\s*(import|from)\s/.test(added);
    return isImport ? { from: top, to: top, text: `${added.trim()}\n` } : undefined;
  });
  return splices.every((each) => each !== undefined)
    ? { ...outcome, splices: splices.toSorted((a, b) => a.from - b.from) }
    : { declined: 'it would also change another cell' };
}
