/** Finds one model's results among the other's, by their sketches. Names and order do not matter. */
import { type Operation, SKETCH_COLUMNS } from '../../capture/operation-schema';
import { groupBy } from '../../model/group-by';
import { normOf } from '../../model/matrix';
import type { FloatDtype } from '../../model/precision';
import type { Both } from '../../protocol/comparison';
import { countOf, type Trace } from './trace';

/** A result that is closer than this to one of the other model is the same result. */
export const SAME_RESULT: Record<FloatDtype, number> = {
  float64: 2e-5,
  float32: 2e-5,
  float16: 5e-3,
  bfloat16: 4e-2,
};

const PARTS = { sum: 0, signedSum: 1, lastRow: 2 };

/**
 * Estimates the relative error. Undefined if the two cannot be compared. The order of the rows does
 * not matter, unless `inOrder`. Of two results with different numbers of rows, only the last count.
 */
export function errorBetween(a: Operation, b: Operation, inOrder = false): number | undefined {
  if (!a.sketch || !b.sketch || a.shape.at(-1) !== b.shape.at(-1)) return undefined;
  const hasSameRows = countOf(a) === countOf(b);
  const isOrdered = inOrder && leadingOf(a) === leadingOf(b);
  const part = hasSameRows ? PARTS[isOrdered ? 'signedSum' : 'sum'] : PARTS.lastRow;
  const [ours, theirs] = [a.sketch, b.sketch].map((sketch) =>
    Float64Array.from(sketch.slice(part * SKETCH_COLUMNS, (part + 1) * SKETCH_COLUMNS)),
  );
  const norms = hasSameRows ? [a, b].map(normIn) : [];
  const size = Math.max(...[ours, theirs].map((each) => normOf(each) / Math.sqrt(SKETCH_COLUMNS)));
  const distance = normOf(ours.map((value, at) => value - theirs[at])) / Math.sqrt(SKETCH_COLUMNS);
  // Rows that are alike add up, so that their plain sum may be far larger than their norm.
  return distance / Math.max(...norms, part === PARTS.signedSum ? 0 : size) || 0;
}

export function normIn({ sketch }: Operation): number {
  return sketch?.at(-1) ?? NaN;
}

function leadingOf({ shape }: Operation): string {
  return shape.filter((size) => size > 1).join();
}

export class Matching {
  private readonly byWidth: Both<Map<number | undefined, Operation[]>>;

  constructor(
    readonly traces: Both<Trace>,
    readonly tolerance: number,
  ) {
    const [a, b] = traces.map(({ operations }) =>
      groupBy(
        operations.filter(({ sketch }) => sketch),
        ({ shape }) => shape.at(-1),
      ),
    );
    this.byWidth = [a, b];
  }

  /** The distance from a result of `side` to the nearest one of the other model. */
  errorOf(operation: Operation, side: number): number {
    const others = this.byWidth[1 - side].get(operation.shape.at(-1)) ?? [];
    const alike = others.filter((other) => countOf(other) === countOf(operation));
    let least = Infinity;
    for (const other of alike.length > 0 && !mayBeLastRows(operation) ? alike : others)
      least = Math.min(least, errorBetween(operation, other) ?? Infinity);
    return least;
  }

  isMatched(operation: Operation, side: number): boolean {
    return this.errorOf(operation, side) <= this.tolerance;
  }
}

/** As when a model keeps only the last position. */
function mayBeLastRows({ shape }: Operation): boolean {
  return shape.length === 2 || shape.at(-2) === 1;
}
