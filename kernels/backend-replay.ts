/** A replay that rounds as a backend does. Its results are often NaN, so no shader can run it. */
import type { Floats, Head, Range, Replay } from './attention';
import { type Backend, type Dtype, ROUND, type Rounding, ROUNDINGS, scaled } from './backends';
import { biasRow, keepFactor } from './masking';
import { addRow, dotRows, dotRowsInFloat32 } from './rows';

const f = Math.fround;

export function replayAs(backend: Backend, dtype: Dtype, head: Head): Replay {
  const { queries, keys, headDim, valueDim, q, k, v, bias, gradOut } = head;
  const row = new BackendRow(backend, dtype, head);
  const round = ROUND[dtype];
  const [rowMax, rowSum] = [new Float64Array(queries), new Float64Array(queries)];
  const out = new Float64Array(queries * valueDim);
  const [dq, dk, dv] = [q, k, v].map(({ length }) => new Float64Array(gradOut ? length : 0));
  const dbias = bias?.wantsGradient ? new Float64Array(bias.values.length) : undefined;
  const weightGradients = new Float64Array(keys);

  for (let query = 0; query < queries; query++) {
    const { start, end } = row.moveTo(query);
    rowMax[query] = row.largestScore;
    rowSum[query] = row.sum;
    for (let key = start; key < end; key++) {
      addRow(out, query, v, key, valueDim, row.weights[key] * keepFactor(head, query, key));
    }
    for (let at = query * valueDim; at < (query + 1) * valueDim; at++) out[at] = round(out[at]);
    if (!gradOut) continue;

    let expected = 0;
    for (let key = start; key < end; key++) {
      const product = dotRowsInFloat32(gradOut, query, v, key, valueDim);
      weightGradients[key] = f(product * keepFactor(head, query, key));
      expected += row.rebuilt[key] * weightGradients[key];
    }
    const delta = f(backend === 'math' ? expected : dotRows(gradOut, query, out, query, valueDim));
    // The efficient kernel alone makes dS from the 16-bit P, and scales it before it rounds it.
    const isEfficient = backend === 'efficient';
    const [before, after] = isEfficient ? [head.scale, 1] : [1, head.scale];
    for (let key = start; key < end; key++) {
      const weight = row.narrow(row.rebuilt[key]);
      const scoreGradient = f(
        (isEfficient ? weight : row.rebuilt[key]) * f(weightGradients[key] - delta),
      );
      const stored = row.narrow(scoreGradient * row.capSlopes[key] * before) * after;
      addRow(dq, query, k, key, headDim, stored);
      addRow(dk, key, q, query, headDim, stored);
      addRow(dv, key, gradOut, query, valueDim, weight * keepFactor(head, query, key));
      if (bias && dbias) dbias[query * bias.rowStride + key] += row.narrow(scoreGradient);
    }
  }
  const gradients = gradOut && {
    dq: dq.map(round),
    dk: dk.map(round),
    dv: dv.map(round),
    dbias: dbias?.map(round),
  };
  return { out, rowMax, rowSum, gradients };
}

/** The smallest score at which a lone key's rebuilt weight can overflow, if any up to 2^40 does. */
export function firstOverflowingScore(
  backend: Backend,
  dtype: Dtype,
  scale: number,
): number | undefined {
  const scores = Array.from({ length: 20 * 256 }, (_, step) => 2 ** (20 + step / 256));
  const [q, one] = [Float32Array.from(scores, (score) => score / scale), Float32Array.of(1)];
  const sizes = { queries: scores.length, keys: 1, headDim: 1, valueDim: 1 };
  const row = new BackendRow(backend, dtype, { ...sizes, scale, causal: false, q, k: one, v: one });
  return scores.find((_, query) => {
    row.moveTo(query);
    return row.narrow(row.rebuilt[0]) === Infinity;
  });
}

/** One query's weights in a backend's forward pass, and as its backward pass rebuilds them. */
export class BackendRow {
  largestScore = 0;
  sum = 0;
  sinkWeight = 0;
  /** By key. Only the span that `moveTo` returns is kept up to date. */
  readonly weights: Float64Array;
  readonly rebuilt: Float64Array;
  readonly capSlopes: Float64Array;
  /** Rounds P and dS on their way into a matrix product. */
  readonly narrow: (value: number) => number;
  private readonly rounding: Rounding;
  private readonly forward: Operands;
  private readonly backward: Operands;
  private readonly biases: Float64Array;
  private readonly products: Float64Array;

  constructor(
    backend: Backend,
    dtype: Dtype,
    private readonly head: Head,
  ) {
    const byKey = (): Float64Array => new Float64Array(head.keys);
    [this.weights, this.rebuilt, this.biases, this.products] = [byKey(), byKey(), byKey(), byKey()];
    this.capSlopes = byKey().fill(1);
    this.narrow = backend === 'math' ? f : ROUND[dtype];
    this.rounding = ROUNDINGS[backend];
    [this.forward, this.backward] = operandsOf(head, this.rounding);
  }

  moveTo(query: number): Range {
    const { head, rounding, weights, rebuilt, biases, products, forward, backward, narrow } = this;
    const span = biasRow(head, query, biases);
    const { start, end } = span;
    const scale = head.softCap ?? forward.scale;
    let [max, largestScore, sum] = [-Infinity, -Infinity, 0];
    for (let key = start; key < end; key++) {
      products[key] = this.product(forward, query, key);
      weights[key] = rounding.logit(products[key], biases[key], scale);
      max = Math.max(max, weights[key]);
      largestScore = Math.max(largestScore, scaled(products[key], biases[key], scale));
    }
    this.largestScore = largestScore === -Infinity ? 0 : largestScore;
    this.sum = this.sinkWeight = 0;
    if (max === -Infinity) return { start: 0, end: 0 };
    for (let key = start; key < end; key++)
      sum += weights[key] = rounding.weight(weights[key], max, scale);
    const sink = Math.exp((head.sink ?? -Infinity) - largestScore);
    this.sum = sum = f(sum + sink);
    this.sinkWeight = sum < Infinity ? sink / sum : 1;

    const { saved } = rounding;
    const logsumexp = saved?.logsumexp(max, sum, scale) ?? NaN;
    for (let key = start; key < end; key++) {
      weights[key] = f(narrow(weights[key]) / sum);
      const product = backward === forward ? products[key] : this.product(backward, query, key);
      rebuilt[key] = saved
        ? saved.rebuild(product, biases[key], logsumexp, head.softCap ?? backward.scale)
        : weights[key];
    }
    return span;
  }

  /** Under a soft cap the tanh stands in for the product, and the cap for the scale. */
  private product({ q, k, scale }: Operands, query: number, key: number): number {
    const { headDim, softCap } = this.head;
    const product = dotRowsInFloat32(q, query, k, key, headDim);
    if (!softCap) return product;
    const squashed = f(Math.tanh(f(product * f(scale / softCap))));
    this.capSlopes[key] = 1 - squashed ** 2;
    return squashed;
  }
}

/** `scale` is what remains to be applied to their product. */
interface Operands {
  q: Floats;
  k: Floats;
  scale: number;
}

/** For the forward pass, and for the backward. */
function operandsOf({ q, k, scale }: Head, { prescales }: Rounding): [Operands, Operands] {
  const times = (values: Floats, factor: number): Floats =>
    Float32Array.from(values, (x) => x * f(factor));
  // The kernels take a row's maximum before they scale it, so the sign has to be in q.
  const plain =
    scale > 0
      ? { q, k, scale: f(scale) }
      : { q: times(q, Math.sign(scale)), k, scale: f(-scale) || 1 };
  if (prescales === 'keys in backward') return [plain, { q, k: times(k, scale), scale: 1 }];
  if (prescales === undefined) return [plain, plain];
  const root = Math.sqrt(Math.abs(scale));
  const both = { q: times(q, Math.sign(scale) * root), k: times(k, root), scale: 1 };
  return [both, both];
}
