/** Textbook attention in float64, one query at a time. */
import { Accumulator } from './accumulator';
import {
  type Head,
  HIDING_BIAS,
  type Kernels,
  type Range,
  type Replay,
  type Statistics,
  type View,
} from './attention';
import { biasRow, isInVisibleBlock, keepFactor } from './masking';
import {
  addEach,
  addToEach,
  dotWithEach,
  dotWithEachInFloat32,
  type Rows,
  rowsOf,
} from './row-blocks';

/**
 * `float32` rounds each score as it is summed, and nothing else. A plain float32 implementation
 * loses its accuracy there, so this measures the unavoidable error.
 */
export type ScorePrecision = 'float64' | 'float32';

export const referenceKernels: Kernels = {
  replay: (heads) => Promise.resolve(heads.map((head) => replayReference(head))),
  statistics: (head, view) => Promise.resolve(referenceStatistics(head, view)),
};

export function replayReference(head: Head, precision: ScorePrecision = 'float64'): Replay {
  const { queries, keys, valueDim, scale, q, k, v, bias, gradOut } = head;
  const out = new Float64Array(queries * valueDim);
  const rowMax = new Float64Array(queries);
  const rowSum = new Float64Array(queries);
  const gradients = gradOut && {
    dq: new Float64Array(q.length),
    dk: new Float64Array(k.length),
    dv: new Float64Array(v.length),
    dbias: bias?.wantsGradient ? new Float64Array(bias.values.length) : undefined,
  };
  const row = new Row(head, precision);
  const [kept, productGradients] = [new Float64Array(keys), new Float64Array(keys)];

  for (let query = 0; query < queries; query++) {
    row.moveTo(query);
    if (row.sum === 0) continue;
    rowMax[query] = row.max;
    rowSum[query] = row.sum;
    const { computed, weights, scoreGradients, capSlopes } = row;
    for (const key of computed) {
      kept[key] = weights[key] * keepFactor(head, query, key);
      productGradients[key] = scoreGradients[key] * capSlopes[key] * scale;
    }
    addEach(out, query, row.v, computed, kept);
    if (!row.gradOut || !gradients) continue;
    addEach(gradients.dq, query, row.k, computed, productGradients);
    addToEach(gradients.dk, computed, row.q, query, productGradients);
    addToEach(gradients.dv, computed, row.gradOut, query, kept);
    if (bias && gradients.dbias)
      for (const key of computed)
        gradients.dbias[query * bias.rowStride + key] += scoreGradients[key];
  }
  return { out, rowMax, rowSum, gradients };
}

export function referenceStatistics(head: Head, view: View): Statistics {
  const accumulator = new Accumulator(view);
  const row = new Row(head, 'float64');
  for (let query = view.queries.start; query < view.queries.end; query++) {
    const { start, end } = row.moveTo(query);
    for (let key = Math.max(start, view.keys.start); key < Math.min(end, view.keys.end); key++) {
      const [score, weight] = [row.scores[key], row.weights[key]];
      if (score === -Infinity) continue;
      const entropy = weight === 0 ? 0 : -weight * Math.log(weight);
      accumulator.add(query, key, [score, weight, entropy, row.scoreGradients[key], 1]);
    }
  }
  return accumulator;
}

/** One query's softmax and its gradient, by key. Only the query's span is kept up to date. */
export class Row {
  max = 0;
  sum = 0;
  sinkWeight = 0;
  readonly scores: Float64Array;
  readonly weights: Float64Array;
  readonly scoreGradients: Float64Array;
  /** The soft cap's derivative. */
  readonly capSlopes: Float64Array;
  readonly q: Rows;
  readonly k: Rows;
  readonly v: Rows;
  readonly gradOut: Rows | undefined;
  /** The keys of the span that no block hides. */
  computed: Int32Array;
  private readonly keyBuffer: Int32Array;
  private readonly products: Float64Array;

  constructor(
    private readonly head: Head,
    private readonly precision: ScorePrecision,
  ) {
    this.scores = new Float64Array(head.keys);
    this.weights = new Float64Array(head.keys);
    this.scoreGradients = new Float64Array(head.keys);
    this.capSlopes = new Float64Array(head.keys).fill(1);
    this.products = new Float64Array(head.keys);
    this.computed = this.keyBuffer = new Int32Array(head.keys);
    this.q = rowsOf(head.q, head.headDim);
    this.k = rowsOf(head.k, head.headDim);
    this.v = rowsOf(head.v, head.valueDim);
    this.gradOut = head.gradOut && rowsOf(head.gradOut, head.valueDim);
  }

  moveTo(query: number): Range {
    const { head, scores, weights, products, keyBuffer } = this;
    const span = biasRow(head, query, scores);
    let count = 0;
    for (let key = span.start; key < span.end; key++)
      if (isInVisibleBlock(head, query, key)) keyBuffer[count++] = key;
    this.computed = keyBuffer.subarray(0, count);
    const dot = this.precision === 'float32' ? dotWithEachInFloat32 : dotWithEach;
    dot(products, this.q, query, this.k, this.computed);
    let [max, sum] = [-Infinity, 0];
    for (const key of this.computed) {
      scores[key] = this.score(key, scores[key]);
      max = Math.max(max, scores[key]);
    }
    this.sinkWeight = 0;
    if (max !== -Infinity) {
      const { sink = -Infinity } = head;
      max = Math.max(max, sink);
      sum = Math.exp(sink - max);
      for (let key = span.start; key < span.end; key++) {
        sum += weights[key] = Math.exp(scores[key] - max);
      }
      for (let key = span.start; key < span.end; key++) weights[key] /= sum;
      this.sinkWeight = Math.exp(sink - max) / sum;
      this.differentiate(query, span);
    }
    [this.max, this.sum] = [max, sum];
    return span;
  }

  private score(key: number, bias: number): number {
    const { q, scale, softCap } = this.head;
    const isPlain = this.precision === 'float32';
    let scaled = this.products[key] * scale;
    if (softCap) {
      const squashed = Math.tanh(scaled / softCap);
      this.capSlopes[key] = 1 - squashed ** 2;
      scaled = softCap * squashed;
    }
    if (isPlain) return Math.fround(Math.fround(scaled) + bias);
    // In float32, adding a fill such as -1e9 rounds the score away, so the row's weights are
    // uniform. The model ran that forward pass, so that is the one to differentiate.
    const swallowed =
      bias <= HIDING_BIAS && q instanceof Float32Array && Math.fround(scaled + bias) === bias;
    return swallowed ? bias : scaled + bias;
  }

  private differentiate(query: number, { start, end }: Range): void {
    const { head, weights, scoreGradients, gradOut } = this;
    if (!gradOut) return;
    scoreGradients.fill(0, start, end);
    dotWithEach(scoreGradients, gradOut, query, this.v, this.computed);
    let expected = 0;
    for (let key = start; key < end; key++) {
      scoreGradients[key] *= keepFactor(head, query, key);
      expected += weights[key] * scoreGradients[key];
    }
    for (let key = start; key < end; key++) {
      scoreGradients[key] = weights[key] * (scoreGradients[key] - expected);
    }
  }
}
