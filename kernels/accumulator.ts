import { type Binned, MEASURES, type Measures, type Statistics, type View } from './attention';

function binsIn({ start, end, bin }: Binned): number {
  return Math.ceil((end - start) / bin);
}

/** Gathers a view's statistics from runs of keys, none of which crosses into another tile. */
export class Accumulator implements Statistics {
  readonly tiles: Measures;
  readonly rows: Measures;
  private readonly columns: number;

  constructor(private readonly view: View) {
    this.columns = binsIn(view.keys);
    this.tiles = emptyMeasures(binsIn(view.queries) * this.columns);
    this.rows = emptyMeasures(view.queries.end - view.queries.start);
  }

  /** `run` holds the run's measures, in the order of `MEASURES`. */
  add(query: number, key: number, run: ArrayLike<number>): void {
    const { queries, keys } = this.view;
    if (query < queries.start || query >= queries.end || key < keys.start || key >= keys.end)
      return;
    const row = query - queries.start;
    const column = Math.floor((key - keys.start) / keys.bin);
    merge(this.tiles, Math.floor(row / queries.bin) * this.columns + column, run);
    merge(this.rows, row, run);
  }
}

function emptyMeasures(count: number): Measures {
  const measures = Object.fromEntries(MEASURES.map((name) => [name, new Float64Array(count)]));
  measures.score.fill(-Infinity);
  return measures as Measures;
}

/** NaN wins over every number. */
function merge(into: Measures, index: number, run: ArrayLike<number>): void {
  into.score[index] = Math.max(into.score[index], run[0]);
  into.mass[index] += run[1];
  into.entropy[index] += run[2];
  const gradient = run[3];
  if (Number.isNaN(gradient) || Math.abs(gradient) > Math.abs(into.scoreGradient[index])) {
    into.scoreGradient[index] = gradient;
  }
  into.visible[index] += run[4];
}
