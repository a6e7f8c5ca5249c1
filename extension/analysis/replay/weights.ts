/** A query's attention weights in float64, under masks as the script really applied them. */
import type { Head } from '../../../kernels/attention';
import { dotRows } from '../../../kernels/rows';
import type { HeadIndex } from '../../model/heads';
import type { Floats } from '../../model/matrix';
import type { InspectedCall } from './inspected';

/** Before any mask. */
export function scoresOf({ q, k, keys, headDim, scale, softCap }: Head, row: number): Float64Array {
  return Float64Array.from({ length: keys }, (_, key) => {
    const score = scale * dotRows(q, row, k, key, headDim);
    return softCap ? softCap * Math.tanh(score / softCap) : score;
  });
}

export function softmax(scores: Float64Array): Float64Array {
  const max = scores.reduce((most, score) => Math.max(most, score), -Infinity);
  if (max === -Infinity) return new Float64Array(scores.length);
  const weights = scores.map((score) => Math.exp(score - max));
  const sum = weights.reduce((total, weight) => total + weight, 0);
  return weights.map((weight) => weight / sum);
}

export function weightsUnder(head: Head, row: number, bias: Floats): Float64Array {
  return softmax(scoresOf(head, row).map((score, key) => score + bias[key]));
}

/** A fill replaces a score, where the replay's mask only adds to it. */
export function actualWeights(
  { call, mask }: InspectedCall,
  head: Head,
  index: HeadIndex,
  row: number,
): Float64Array {
  if (!mask.terms.some(({ how }) => how === 'fill') || call.causal)
    return weightsUnder(head, row, mask.row(index, row));
  let scores = scoresOf(head, row);
  for (const term of mask.terms) {
    const values = term.row(index, row);
    if (term.how === 'add') scores = scores.map((score, key) => score + term.value * values[key]);
    if (term.how === 'fill')
      scores = scores.map((score, key) => (values[key] ? term.value : score));
  }
  return softmax(scores);
}

export function massOn(weights: Float64Array, has: (key: number) => boolean): number {
  return weights.reduce((sum, weight, key) => (has(key) ? sum + weight : sum), 0);
}
