/** Where in a call one result is wrong: which heads, rows and columns, or by what factor. */
import { dotRows } from '../../../kernels/rows';
import type { Call, TensorSource } from '../../capture/capture';
import { formatNumber, listed } from '../../model/format';
import type { HeadIndex } from '../../model/heads';
import { difference, type Floats, normOf, rowNorms } from '../../model/matrix';
import { gridOf } from '../read/call-reader';
import { groupsOf, isByQuery, loadHeadGroup, type ResultRole } from '../read/head-group';
import { MODEL_WORK } from '../read/sampling';
import { confirm, type Measure, workOfGroup } from './compare';
import { partialTile, TILE_SIZES } from './tile-sizes';

const MOST_WORK = 4 * MODEL_WORK;

export type Placed = Measure & { index: HeadIndex };

export interface ErrorPattern {
  /** Follows "is wrong". */
  where: string;
  advice: string;
  factor?: number;
}

/** The relative error that passes as rounding. */
function resolutionOf({ allowed, size }: Measure): number {
  return allowed / size;
}

/** Whether other values leave no more of these results unexplained than rounding, and far less than the replay. */
export function explains(measures: Measure[], valuesFor: (measure: Measure) => Floats): boolean {
  const left = measures.map((each) => normOf(difference(each.measured, valuesFor(each))));
  const isRounding = ({ measured, allowed, size }: Measure, at: number): boolean =>
    left[at] <= allowed * Math.max(1, normOf(measured) / size || 1);
  const distances = Float64Array.from(measures, ({ distance }) => distance);
  return measures.every(isRounding) && normOf(Float64Array.from(left)) <= normOf(distances) / 3;
}

export class ErrorMap {
  readonly measures: Placed[] = [];
  private readonly isWhole: boolean;

  constructor(
    private readonly call: Call,
    source: TensorSource,
    first: HeadIndex,
  ) {
    const isFirst = (group: HeadIndex[]): number =>
      Number(group.some(({ sample, head }) => sample === first.sample && head === first.head));
    const groups = groupsOf(call).sort((a, b) => isFirst(b) - isFirst(a));
    let [work, done] = [0, 0];
    for (const group of groups) {
      const headGroup = loadHeadGroup(call, source, group);
      work += workOfGroup(headGroup);
      if (work > (done === 0 ? 8 : 1) * MOST_WORK) break;
      done++;
      for (const measure of confirm(headGroup).measures)
        this.measures.push({ ...measure, index: group[measure.members[0]] });
    }
    this.isWhole = done === groups.length;
  }

  of(role: ResultRole): Placed[] {
    return this.measures.filter((each) => each.role === role);
  }

  wrong(role: ResultRole): Placed[] {
    return this.of(role).filter(({ state }) => state !== 'agrees');
  }

  patternOf(role: ResultRole): ErrorPattern | undefined {
    const wrong = this.wrong(role);
    return wrong.length > 0
      ? (this.byFactor(wrong) ?? this.byHead(role) ?? this.byLine(role, wrong))
      : undefined;
  }

  private byFactor(wrong: Placed[]): ErrorPattern | undefined {
    const [{ measured, replayed, role }] = wrong;
    const factor = dotRows(replayed, 0, measured, 0, measured.length) / normOf(replayed) ** 2;
    if (!explains(this.of(role), (each) => each.replayed.map((x) => x * factor))) return undefined;
    if (factor === 0)
      return {
        where: 'everywhere: it is all zeros',
        advice: 'Check that it is computed and returned.',
      };
    const { scale, tensors } = this.call;
    const group = gridOf(this.call).groupSize([tensors.q.shape, tensors.k.shape]);
    const meanings: [number, string][] = [
      [-1, 'Flip the sign of this gradient.'],
      [1 / scale, 'The softmax scale is missing from this gradient: multiply it by the scale.'],
      [scale, 'The softmax scale is applied twice to this gradient: apply it once.'],
      [
        Math.LOG2E,
        'The factor log2(e), which exp2 needs, is left in this gradient: multiply it by ln 2.',
      ],
      [Math.LN2, 'This gradient is multiplied by ln 2 once too often.'],
      [1 / group, 'This gradient is averaged over the heads that share it: sum over them.'],
    ];
    const meaning = meanings.find(
      ([value]) => Math.abs(factor / value - 1) < resolutionOf(wrong[0]),
    )?.[1];
    const number = formatNumber(factor, 4);
    return {
      where: `by a constant factor of ${number}`,
      advice: meaning ?? `Divide it by ${number}, or remove that factor where it comes in.`,
      factor,
    };
  }

  private byHead(role: ResultRole): ErrorPattern | undefined {
    // Of a cut call, the other heads are not known to be right.
    if (!this.isWhole || this.call.cut) return undefined;
    for (const axis of ['head', 'sample'] as const) {
      const bad = new Set(this.wrong(role).map(({ index }) => index[axis]));
      const others = this.of(role).filter(({ index }) => !bad.has(index[axis]));
      const mildest = Math.min(...this.wrong(role).map(({ error }) => error));
      const isClean = others.length > 0 && others.every(({ error }) => error < mildest / 8);
      const isThorough = this.of(role).length - others.length === this.wrong(role).length;
      if (!isClean || !isThorough) continue;
      const names = [...bad].sort((a, b) => a - b).map(String);
      const shown =
        names.length > 8
          ? `${names.length} ${axis}s`
          : `${axis}${names.length > 1 ? 's' : ''} ${listed(names)}`;
      return {
        where: `only in ${shown}`,
        advice: `Check how the kernel computes its offset from the ${axis} index.`,
      };
    }
    return undefined;
  }

  private byLine(role: ResultRole, wrong: Placed[]): ErrorPattern | undefined {
    const [{ columns, measured }] = wrong;
    const rows = measured.length / columns;
    const [badRows, badColumns] = [new Set<number>(), new Set<number>()];
    for (const each of wrong) {
      const errors = difference(each.measured, each.replayed);
      const typical = normOf(each.replayed) / Math.sqrt(errors.length);
      const resolution = resolutionOf(each);
      rowNorms(errors, columns).forEach((error, row) => {
        if (!(error <= resolution * typical * Math.sqrt(columns))) badRows.add(row);
      });
      errors.forEach((error, at) => {
        if (!(Math.abs(error) <= 8 * resolution * typical)) badColumns.add(at % columns);
      });
    }
    const axis = isByQuery(role) ? 'queries' : 'keys';
    const sorted = [...badRows].sort((a, b) => a - b);
    const [start, end] = [sorted[0], sorted[sorted.length - 1] + 1];
    const span = `${axis} ${start} to ${end - 1}`;
    const isIdle = wrong.every(
      ({ replayed }) => !replayed.subarray(start * columns, end * columns).some(Boolean),
    );
    if (isIdle) {
      return {
        where: `only in ${span}, which take no part in attention and should get zeros`,
        advice:
          'Start the gradient as zeros, not torch.empty, or pass only the rows that the kernel covers.',
      };
    }
    const tile = end === rows ? partialTile(start, rows) : undefined;
    if (tile && end - start <= rows / 2 + tile / 2) {
      return {
        where: `only in ${span}, the last partial tile if tiles are ${tile} long`,
        advice: 'Check the loop bound, which must round up, and the bounds mask of that tile.',
      };
    }
    const edge = TILE_SIZES.find(
      (size) => start % size === 0 && (end % size === 0 || end === rows) && size < rows,
    );
    if (edge && end - start < rows && badRows.size === end - start) {
      return {
        where: `only in ${span}, which start and end with tiles of ${edge}`,
        advice: 'Check what is carried from one tile to the next.',
      };
    }
    const firstColumn = Math.min(...badColumns);
    return partialTile(firstColumn, columns)
      ? {
          where: `only in columns ${firstColumn} to ${columns - 1}`,
          advice: 'Check the bounds along the head dimension.',
        }
      : undefined;
  }
}
