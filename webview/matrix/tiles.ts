/** A matrix picture's numbers, tile by tile and row by row. */
import { severityOf } from '../../extension/model/matrix';
import type { MatrixPicture, Measure, View } from '../../extension/protocol/pictures';
import { HIDING_BIAS } from '../../kernels/attention';
import { summarise, unpackFloats, type ValueSummary } from '../heatmap/cells';
import { type ByAxis, byAxis } from './viewport';

export const LAYERS = {
  score: { name: 'Scores', isSigned: true, ofTile: 'its largest score' },
  mass: { name: 'Probabilities', isSigned: false, ofTile: 'its probability mass per query' },
  scoreGradient: { name: 'dS', isSigned: true, ofTile: 'its largest dS' },
  entropy: { name: 'Entropy', isSigned: false, ofTile: "its part of a query's entropy, in nats" },
  masked: { name: 'Masked', isSigned: false, ofTile: 'the fraction of its cells that are hidden' },
} as const;

export type Layer = keyof typeof LAYERS;

/** dS exists only for a call with a backward pass. */
export function layersFor(hasBackward: boolean): Layer[] {
  return (Object.keys(LAYERS) as Layer[]).filter((each) => hasBackward || each !== 'scoreGradient');
}

type Measures = Record<Measure, Float64Array>;

function unpackAll(packed: MatrixPicture['tiles']): Measures {
  return Object.fromEntries(
    Object.entries(packed).map(([name, values]) => [name, unpackFloats(values)]),
  ) as Measures;
}

export interface Reading extends Record<Layer, number> {
  isHidden: boolean;
}

function read(measures: Measures, at: number, queries: number, keys: number): Reading {
  return {
    score: measures.score[at],
    mass: measures.mass[at] / queries,
    scoreGradient: measures.scoreGradient[at],
    entropy: measures.entropy[at] / queries,
    masked: 1 - measures.visible[at] / (queries * keys),
    isHidden: measures.visible[at] === 0,
  };
}

export class Tiles {
  readonly view: View;
  readonly count: ByAxis<number>;
  private readonly tiles: Measures;
  private readonly rows: Measures;

  constructor(readonly picture: MatrixPicture) {
    const view = (this.view = picture.view);
    this.count = byAxis((axis) => Math.ceil((view[axis].end - view[axis].start) / view[axis].bin));
    this.tiles = unpackAll(picture.tiles);
    this.rows = unpackAll(picture.rows);
  }

  contains(cell: ByAxis<number>): boolean {
    const inside = byAxis(
      (axis) => cell[axis] >= this.view[axis].start && cell[axis] < this.view[axis].end,
    );
    return inside.queries && inside.keys;
  }

  /** The tile that holds a cell: where it starts, and its size. */
  around(cell: ByAxis<number>): ByAxis<{ start: number; size: number }> {
    return byAxis((axis) => {
      const { bin, end } = this.view[axis];
      const start = bin * Math.floor(cell[axis] / bin);
      return { start, size: Math.min(bin, end - start) };
    });
  }

  tile(cell: ByAxis<number>): Reading {
    const { queries, keys } = this.view;
    const [row, column] = [
      Math.floor((cell.queries - queries.start) / queries.bin),
      Math.floor((cell.keys - keys.start) / keys.bin),
    ];
    const size = this.around(cell);
    return read(this.tiles, row * this.count.keys + column, size.queries.size, size.keys.size);
  }

  row(query: number): Reading {
    const { queries, keys } = this.view;
    return read(this.rows, query - queries.start, 1, keys.end - keys.start);
  }

  /** Row-major. A value past its dtype's range counts as infinite, and a hidden tile has none. */
  layer(layer: Layer): (number | undefined)[] {
    const { queries, keys } = this.view;
    return Array.from({ length: this.count.queries * this.count.keys }, (_, at) => {
      const reading = this.tile({
        queries: queries.start + Math.floor(at / this.count.keys) * queries.bin,
        keys: keys.start + (at % this.count.keys) * keys.bin,
      });
      return reading.isHidden && layer !== 'masked'
        ? undefined
        : this.inRange(layer, reading[layer]);
    });
  }

  inRange(layer: Layer, value: number): number {
    const limit =
      layer === 'score' || layer === 'scoreGradient' ? this.picture.limits[layer] : Infinity;
    return Math.abs(value) > limit ? Infinity : value;
  }
}

/** A mask's fill would stretch the colours until every real score looked like zero. */
export function summariseLayer(layer: Layer, values: (number | undefined)[]): ValueSummary {
  const shown = values.filter((value) => value !== undefined);
  const summary = summarise(Float64Array.from(shown));
  if (layer === 'masked') return { ...summary, largest: 1 };
  if (layer !== 'score') return summary;
  return {
    ...summary,
    largest:
      summarise(Float64Array.from(shown.filter((value) => value > HIDING_BIAS))).largest ||
      summary.largest,
  };
}

export function worstOf(values: number[]): number {
  return values.reduce(
    (worst, value) => (severityOf(value) > severityOf(worst) ? value : worst),
    0,
  );
}
