/** A call's masks, read a row at a time. */
import { type Head, HIDING_BIAS } from '../../../../kernels/attention';
import { biasRow } from '../../../../kernels/masking';
import type { Call, TensorSource } from '../../../capture/capture';
import type { Written } from '../../../capture/intent-schema';
import { type Role, type SourceLine, TERM_ROLES } from '../../../capture/schema';
import type { HeadGrid, HeadIndex } from '../../../model/heads';
import type { Floats } from '../../../model/matrix';
import { CallReader, gridOf } from '../call-reader';
import { spread } from '../sampling';
import { type Pattern, patternOf } from './pattern';

/** Cells that are read of one call's mask. Past this, an even spread of rows stands for all. */
const MOST_CELLS = 2 ** 19;
const FEWEST_ROWS = 4;

export type RowsOf = (index: HeadIndex, row: number) => Floats;

/** One of the masks and biases that make up the whole. */
export interface Term {
  how: Written['terms'][number]['how'];
  /** The fill, or the factor of what is added. */
  value: number;
  isLearned: boolean;
  location?: SourceLine | undefined;
  row: RowsOf;
}

/** What is added to the scores, all told. */
export class Mask {
  private readonly patterns = new Map<number | string, Pattern>();

  constructor(
    readonly shape: { grid: HeadGrid; queries: number; keys: number; rows: number[] },
    readonly row: RowsOf,
    /** Equal for heads that share a matrix. */
    private readonly identity: (index: HeadIndex) => number | string = ({ sample, head }) =>
      sample * shape.grid.heads + head,
  ) {}

  pattern(index: HeadIndex): Pattern {
    const identity = this.identity(index);
    let pattern = this.patterns.get(identity);
    if (!pattern) {
      pattern = patternOf(this.shape.rows, (row) => this.row(index, row), isVisible);
      this.patterns.set(identity, pattern);
    }
    return pattern;
  }

  /** One head for each matrix. */
  get distinct(): HeadIndex[] {
    const heads = this.shape.grid.all().reverse();
    return [...new Map(heads.map((index) => [this.identity(index), index])).values()].reverse();
  }

  get allPatterns(): Pattern[] {
    return this.distinct.map((index) => this.pattern(index));
  }
}

export function isVisible(bias: number): boolean {
  return !(bias <= HIDING_BIAS);
}

export class CallMask extends Mask {
  readonly terms: Term[];
  /** As a tensor, rather than by a flag or not at all. */
  readonly isGiven: boolean;

  constructor(call: Call, source: TensorSource) {
    const reader = new CallReader(call, source);
    const grid = gridOf(call);
    const [queries, keys] = [call.tensors.q, call.tensors.k].map(({ shape }) => shape.at(-2) ?? 1);
    const { mask } = call.tensors;
    const identity = (index: HeadIndex): number => (mask ? grid.offsetIn(mask, index) : 0);
    const matrices = new Set(grid.all().map(identity)).size;
    const rows = spread(queries, Math.max(FEWEST_ROWS, MOST_CELLS / (matrices * keys)));
    const given: RowsOf = (index, row) => reader.biasRow(index, row);
    const { corner, window, packing } = call.variant ?? {};
    const form = { queries, keys, causal: call.causal, corner, window, packing };
    super(
      { grid, queries, keys, rows },
      (index, row) => {
        const values = new Float64Array(keys);
        const bias = mask && { values: given(index, row), rowStride: 0 };
        biasRow({ ...form, bias } as Head, row, values);
        return values;
      },
      identity,
    );
    this.isGiven = mask !== undefined;
    const rowsOf =
      (role: Role): RowsOf =>
      (index, row) =>
        reader.row(role, index, row);
    if (call.written) {
      this.terms = call.written.terms
        .map((term, at) => ({ ...term, row: rowsOf(TERM_ROLES[at]) }))
        .filter((_, at) => call.stored[TERM_ROLES[at]]);
    } else {
      const isAdded = mask && mask.dtype !== 'bool';
      const isLearned = Boolean(call.tensors.dbias);
      this.terms = isAdded ? [{ how: 'add', value: 1, isLearned, row: given }] : [];
    }
  }
}
