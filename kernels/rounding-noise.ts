/**
 * The error that rounding leaves in a correct kernel's results, as variances that are carried
 * through one head's own weights and gradients. A single rounded replay would not do: in a short
 * head its errors can cancel by luck.
 */
import { type Floats, type Head, HIDING_BIAS, type Replay } from './attention';
import { keepFactor } from './masking';
import { Row } from './reference';
import { addEach, dotWithEach, rowsOf } from './row-blocks';
import { dotRows } from './rows';

export interface Arithmetic {
  /** The typical relative error of one rounding to fewer bits than float32's, or 0 if there is none. */
  unit: number;
  /** Scores, the logsumexp and dP may be rounded too. Fused backends hold those in float32. */
  roundsScores: boolean;
}

/**
 * - `products`: P, dS and the output, and the row term rowsum(dO * out) that comes of them.
 * - `scores`, `logsumexp`: those, where they are rounded.
 * - `oneHot`: in a one-hot row dP equals the row term, and dS is zero. A plain softmax subtracts a
 *   number from itself there. A fused kernel computes the two apart, and is left with their rounding.
 */
export const SOURCES = ['products', 'scores', 'logsumexp', 'oneHot'] as const;
export type Source = (typeof SOURCES)[number];

/** `dkByWeights` is the part of dK's that does not pass through the row term. */
const TARGETS = ['out', 'dq', 'dk', 'dv', 'dbias', 'dkByWeights'] as const;
export type Target = (typeof TARGETS)[number];

export type Variances = Record<Target, Record<Source, number>>;

export interface Noise {
  /** The expected squared norm of each result's error, if every query errs independently. */
  total: Variances;
  /** The most that one query adds to it. */
  largest: Variances;
  /** What a sum over queries is multiplied by, where they are alike and so round alike. */
  coherence: Record<Target, number>;
}

/** A float32 sum of products, with an approximate exp behind it. */
const FLOAT32_UNIT = 2 ** -20;
/** How many deviations a score is moved by, to see whether a key could overtake another. */
const REACH = 3;

/** With more than `mostRows` queries, the noise is estimated from a sample of that many. */
export function roundingNoise(
  head: Head,
  replay: Replay,
  arithmetic: Arithmetic,
  mostRows = Infinity,
): Noise {
  const variancesOf = rowVariances(head, replay, arithmetic);
  const cells = TARGETS.length * SOURCES.length;
  const [total, largest] = [new Float64Array(cells), new Float64Array(cells)];
  for (const [query, count] of sampleRows(head, replay, mostRows)) {
    const own = variancesOf(query);
    SOURCES.forEach((source, at) => {
      const { out, dq, dk, dv, dbias, dkByWeights } = own[source];
      [out, dq, dk, dv, dbias, dkByWeights].forEach((variance, target) => {
        const cell = target * SOURCES.length + at;
        total[cell] += count * variance;
        largest[cell] = Math.max(largest[cell], variance);
      });
    });
  }
  const alike = coherenceOf(head, head.q, head.headDim);
  const isBiasShared = head.bias?.wantsGradient && head.bias.rowStride === 0;
  const dbias = isBiasShared ? coherenceOf(head, new Float32Array(head.queries).fill(1), 1) : 1;
  return {
    total: named(total),
    largest: named(largest),
    coherence: { out: 1, dq: 1, dk: alike, dv: alike, dbias, dkByWeights: 1 },
  };
}

/** From a table of `TARGETS` by `SOURCES`. */
function named(cells: Float64Array): Variances {
  const [out, dq, dk, dv, dbias, dkByWeights] = TARGETS.map((_, target) => {
    const [products, scores, logsumexp, oneHot] = cells.subarray(target * SOURCES.length);
    return { products, scores, logsumexp, oneHot };
  });
  return { out, dq, dk, dv, dbias, dkByWeights };
}

/** One source's variances. The loops over keys name each field, which is far quicker than indexing. */
type Sums = Record<Target, number>;

function noSums(): Sums {
  return { out: 0, dq: 0, dk: 0, dv: 0, dbias: 0, dkByWeights: 0 };
}

function rowVariances(
  head: Head,
  replay: Replay,
  { unit, roundsScores }: Arithmetic,
): (query: number) => Record<Source, Sums> {
  const { headDim, valueDim, q, k, v, gradOut } = head;
  const row = new Row({ ...head, gradOut: undefined }, 'float64');
  const [rounding, scaleSquared] = [unit ** 2, head.scale ** 2];
  const coarse = roundsScores ? rounding : 0;
  const [kNorms, vNorms] = [squaredNorms(k, headDim), squaredNorms(v, valueDim)];
  const [qSquares, kSquares] = [q, k].map((values) =>
    rowsOf(coarse ? values.map((x) => x * x) : [], headDim),
  );
  const incoming = gradOut && rowsOf(gradOut, valueDim);
  const copies = copiesOf(k, headDim);
  const [weightGradients, squares] = [new Float64Array(head.keys), new Float64Array(head.keys)];
  const keyBuffer = new Int32Array(head.keys);

  return (query) => {
    const variances = {
      products: noSums(),
      scores: noSums(),
      logsumexp: noSums(),
      oneHot: noSums(),
    };
    row.moveTo(query);
    if (row.sum === 0) return variances;
    const logsumexp = row.max + Math.log(row.sum);
    const gradNorm = gradOut ? dotRows(gradOut, query, gradOut, query, valueDim) : 0;
    const qNorm = scaleSquared * dotRows(q, query, q, query, headDim);
    let [rowTerm, otherWeights, meanValue, squaredWeights] = [0, -1, 0, 0];
    otherWeights += row.sinkWeight * row.sum;
    const meanKey = new Float64Array(headDim);
    let count = 0;
    for (const key of row.computed) if (row.scores[key] !== -Infinity) keyBuffer[count++] = key;
    const visible = keyBuffer.subarray(0, count);
    if (incoming) dotWithEach(weightGradients, incoming, query, row.v, visible);
    addEach(meanKey, 0, row.k, visible, row.weights);
    for (const key of visible) {
      const weight = row.weights[key];
      const keep = keepFactor(head, query, key);
      weightGradients[key] *= keep;
      rowTerm += weight * weightGradients[key];
      otherWeights += weight * row.sum;
      meanValue += weight * keep ** 2 * vNorms[key];
      squaredWeights += weight ** 2;
    }
    const meanKeyNorm = scaleSquared * dotRows(meanKey, 0, meanKey, 0, headDim);

    const inWeight = (sums: Sums, key: number, variance: number): void => {
      const kept = variance * keepFactor(head, query, key) ** 2;
      const inScoreGradient = variance * (weightGradients[key] - rowTerm) ** 2;
      sums.out += copies[key] * kept * vNorms[key];
      sums.dv += kept * gradNorm;
      sums.dkByWeights += inScoreGradient * row.capSlopes[key] ** 2 * qNorm;
      inScore(sums, key, inScoreGradient);
    };
    const inScore = (sums: Sums, key: number, variance: number): void => {
      const inProduct = variance * row.capSlopes[key] ** 2;
      sums.dq += copies[key] * inProduct * scaleSquared * kNorms[key];
      sums.dk += inProduct * qNorm;
      sums.dbias += variance;
    };
    const inRowTerm = (sums: Sums, variance: number): void => {
      sums.dq += variance * meanKeyNorm;
      sums.dk += variance * squaredWeights * qNorm;
      sums.dbias += variance * squaredWeights;
    };

    // Rounding in a fully masked row is a fault, so it gets no tolerance.
    const inScores = row.max > HIDING_BIAS ? coarse : 0;
    const inLogsumexp = Math.min(1, inScores * logsumexp ** 2);
    const rowTerms = {
      products: rowTerm ** 2,
      scores: 0,
      logsumexp: inLogsumexp * rowTerm ** 2,
    };
    if (inScores) dotWithEach(squares, qSquares, query, kSquares, visible);
    for (let at = 0; at < count && unit > 0; at++) {
      const key = visible[at];
      const score = row.scores[key],
        weight = row.weights[key],
        gradient = weightGradients[key];
      const ofProduct = gradient ** 2 + (gradNorm * vNorms[key]) / valueDim;
      inWeight(variances.products, key, rounding * weight ** 2);
      inScore(
        variances.products,
        key,
        weight ** 2 * (rounding * (gradient - rowTerm) ** 2 + coarse * ofProduct),
      );
      rowTerms.products += copies[key] * (weight * gradient) ** 2;
      if (!inScores) continue;
      const operands = scaleSquared * squares[key];
      const deviation = Math.sqrt(inScores * 2 * (score ** 2 + operands));
      const raised = Math.min(1, Math.exp(score - logsumexp + REACH * deviation));
      const moved = ((raised - weight) / REACH) ** 2;
      const shifted = weight > 0 ? inScores * (weight * (score - logsumexp)) ** 2 : 0;
      inWeight(variances.scores, key, moved);
      inWeight(variances.logsumexp, key, shifted + inLogsumexp * weight ** 2);
      rowTerms.scores += copies[key] * moved * gradient ** 2;
      rowTerms.logsumexp += copies[key] * shifted * gradient ** 2;
    }
    for (let at = query * valueDim; gradOut && at < (query + 1) * valueDim; at++)
      rowTerms.products += (roundsScores ? 2 : 1) * (gradOut[at] * replay.out[at]) ** 2;
    variances.logsumexp.out +=
      inLogsumexp * dotRows(replay.out, query, replay.out, query, valueDim);

    // The output of a one-hot row is a row of v, which needs no rounding unless dropout scales it.
    const shareOf = (relative: number): number =>
      Math.min(1, (REACH * Math.max(0, otherWeights)) / relative) ** 2;
    const isExactIfOneHot = unit > 0 && !roundsScores && !head.dropout;
    inRowTerm(
      variances.products,
      rounding * rowTerms.products * (isExactIfOneHot ? shareOf(unit) : 1),
    );
    inRowTerm(variances.scores, rowTerms.scores);
    inRowTerm(variances.logsumexp, rowTerms.logsumexp);

    const fine = FLOAT32_UNIT * Math.min(2 ** 10, 1 + Math.abs(row.max) / 16);
    const inFloat32 = fine ** 2 * gradNorm * meanValue;
    variances.products.out += FLOAT32_UNIT ** 2 * meanValue;
    variances.products.dv += FLOAT32_UNIT ** 2 * gradNorm * squaredWeights;
    inRowTerm(variances.products, inFloat32 * shareOf(fine));
    inRowTerm(variances.oneHot, inFloat32 * (1 - shareOf(fine)));
    return variances;
  };
}

function squaredNorms(values: Floats, columns: number): Float64Array {
  return Float64Array.from({ length: values.length / columns }, (_, row) =>
    dotRows(values, row, values, row, columns),
  );
}

/** By row, how many rows equal it. Equal keys, such as padding's, are rounded the same way. */
function copiesOf(values: Floats, columns: number): number[] {
  const mixer = Float64Array.from({ length: columns }, (_, at) => Math.sqrt(at + 2));
  const hashes = Array.from({ length: values.length / columns }, (_, row) =>
    dotRows(values, row, mixer, 0, columns),
  );
  const counts = new Map<number, number>();
  for (const hash of hashes) counts.set(hash, (counts.get(hash) ?? 0) + 1);
  return hashes.map((hash) => counts.get(hash) ?? 1);
}

/** From 1, where the rows of grad_output or of `values` are unrelated, to their number where equal. */
function coherenceOf({ gradOut, valueDim, queries }: Head, values: Floats, width: number): number {
  if (!gradOut) return 1;
  const rows = rowsOf(values, width);
  const all = Int32Array.from({ length: queries }, (_, query) => query);
  const [sum, factors] = [new Float64Array(valueDim * width), new Float64Array(queries)];
  for (let column = 0; column < valueDim; column++) {
    for (let query = 0; query < queries; query++)
      factors[query] = gradOut[query * valueDim + column];
    addEach(sum, column, rows, all, factors);
  }
  let apart = 0;
  for (let query = 0; query < queries; query++)
    apart +=
      dotRows(gradOut, query, gradOut, query, valueDim) *
      dotRows(values, query, values, query, width);
  return Math.max(1, dotRows(sum, 0, sum, 0, sum.length) / apart || 1);
}

/** Each sampled query with its weight. Sharp rows with large gradients are sampled more often. */
function sampleRows(head: Head, { rowSum }: Replay, mostRows: number): [number, number][] {
  const { queries, gradOut, valueDim } = head;
  if (queries <= mostRows) return Array.from({ length: queries }, (_, query) => [query, 1]);
  const incoming = gradOut && squaredNorms(gradOut, valueDim);
  const sizes = Array.from(rowSum, (sum, query) => (sum > 0 ? (incoming?.[query] ?? 1) / sum : 0));
  const whole = sizes.reduce((sum, size) => sum + size, 0);
  const rows: [number, number][] = [];
  let due = 0.5;
  sizes.forEach((size, query) => {
    const chance = Math.min(1, (mostRows / 2) * (1 / queries + (size / whole || 0)));
    due += chance;
    if (due < 1) return;
    due--;
    rows.push([query, 1 / chance]);
  });
  return rows;
}
