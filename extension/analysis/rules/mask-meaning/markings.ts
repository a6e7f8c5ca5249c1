/** Which cells a term marks as to be hidden. */
import type { HeadIndex } from '../../../model/heads';
import { isVisible, Mask, type Term } from '../../read/masks/call-mask';
import type { InspectedCall } from '../../replay/inspected';

/** A term's marked cells, and what they get. */
export interface Marking {
  value: number;
  /** The value is added to the cells that are kept. */
  isZeroMarked?: boolean;
  isMarked: (index: HeadIndex, row: number) => (key: number) => boolean;
}

export function filled({ value, row }: Term): Marking {
  return {
    value,
    isMarked: (index, at) => {
      const cells = row(index, at);
      return (key) => cells[key] !== 0;
    },
  };
}

/** An added tensor is a mask if it has finite fills or, apart from fills, only 0 and one value. */
export function markingsOf(term: Term, { mask }: InspectedCall): Marking[] {
  const added = (index: HeadIndex, row: number): number[] =>
    Array.from(term.row(index, row), (value) => value * term.value);
  const levels = new Set<number>();
  let weakestFill = -Infinity;
  for (const index of mask.distinct) {
    for (const row of mask.shape.rows) {
      for (const given of term.row(index, row)) {
        const value = given * term.value;
        if (!isVisible(value)) weakestFill = Math.max(weakestFill, value);
        else if (levels.size <= 3) levels.add(value + 0);
      }
    }
  }
  const marking = (value: number, has: (cell: number) => boolean): Marking => ({
    value,
    isMarked: (index, row) => {
      const cells = added(index, row);
      return (key) => has(cells[key]);
    },
  });
  const markings =
    weakestFill > -Infinity ? [marking(weakestFill, (cell) => !isVisible(cell))] : [];
  const [value, ...more] = [...levels].filter(Boolean).sort((a, b) => Math.abs(a) - Math.abs(b));
  // Two masks of the same kind may have been summed.
  if (!levels.has(0) || levels.size === 1 || more.some((each) => each !== 2 * value))
    return markings;
  const marksKept = value > 0 && keptLevel(mask, added) !== 0;
  const level = marking(value, (cell) => isVisible(cell) && (cell === 0) === marksKept);
  return [...markings, { ...level, isZeroMarked: marksKept }];
}

/** Some query sees every key, as the last does of a causal mask. Failing that, the first sees itself. */
function keptLevel(mask: Mask, added: (index: HeadIndex, row: number) => number[]): number {
  const [first] = mask.distinct;
  const corners = mask.distinct.map((index) => added(index, mask.shape.queries - 1));
  const isSame = mask.distinct.map((index) => added(index, 0).join()).join() === corners.join();
  const full = corners.find((cells) => cells.every((cell) => cell === cells[0]));
  return isSame && full ? full[0] : (added(first, 0).find(isVisible) ?? 0);
}
