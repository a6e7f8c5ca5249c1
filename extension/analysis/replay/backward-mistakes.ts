/** Backward passes with a known mistake in them, to be held against a kernel's gradients. */
import type { Head } from '../../../kernels/attention';
import { biasRow } from '../../../kernels/masking';
import { addRow, dotRows } from '../../../kernels/rows';
import { cutsOf, TILE_SIZES } from './tile-sizes';
import { scoresOf, softmax } from './weights';

export interface Mistake {
  /** Follows "a backward pass that". */
  does: string;
  fix: string;
  /** Whether this cell's weight is rebuilt, and counts. `member` is among the heads that share k. */
  counts?: (row: number, key: number, member: number) => boolean;
  rebuild?: (score: number, bias: number) => number;
  /** What stands for the row's sum of weight × dP: nothing, or the sum over one tile of keys. */
  delta?: 'none' | { tile: number; isNormalised: boolean };
  /** It takes the softmax anew, over the keys for which this holds, with no bias. */
  recomputes?: (row: number, key: number) => boolean;
  ignoresCap?: boolean;
  /** It subtracts the row's maximum where the logsumexp belongs. */
  isUnnormalised?: boolean;
}

export type Gradients = Record<'dq' | 'dk' | 'dv', Float64Array>;

export function mistakesFor({ queries, keys, scale, softCap }: Head, members: number): Mistake[] {
  const shift = keys - queries;
  const SAME_MASK = 'Mask the scores in backward exactly as in forward.';
  const whole = (length: number, tile: number): number => length - (length % tile);
  const lastTile = (length: number, tile: number): number => whole(length - 1, tile);
  const roundUp = 'Round the number of tiles up, and mask the last one.';
  const accumulate = 'Add to the gradient in the loop, rather than assigning it.';
  const isPast = (row: number, key: number): boolean => key <= row + shift;
  const onlyCausal = {
    does: 'applies only the causal triangle, without the window, padding or bias that forward adds',
    fix: SAME_MASK,
  };
  return [
    {
      does: 'applies the causal triangle, which the forward pass does not',
      fix: `${SAME_MASK} Pass the causal flag on.`,
      counts: isPast,
    },
    {
      does: 'keeps only the upper triangle',
      fix: SAME_MASK,
      counts: (row, key) => key >= row + shift,
    },
    {
      does: "leaves out the triangle's diagonal",
      fix: `${SAME_MASK} Check < against <=.`,
      counts: (row, key) => key < row + shift,
    },
    ...(shift === 0
      ? []
      : [
          {
            does: 'anchors the triangle at the top left',
            fix: SAME_MASK,
            counts: (row: number, key: number) => key <= row,
          },
        ]),
    {
      does: 'rebuilds the weights without the mask or bias',
      fix: SAME_MASK,
      rebuild: (score) => score,
    },
    {
      does: 'takes the softmax anew, without the mask or bias',
      fix: SAME_MASK,
      recomputes: () => true,
    },
    { ...onlyCausal, counts: isPast, rebuild: (score) => score },
    { ...onlyCausal, recomputes: isPast },
    {
      does: 'rebuilds the weights without the softmax scale',
      fix: 'Scale the scores in backward as in forward.',
      rebuild: (score, bias) => score / scale + bias,
    },
    {
      does: 'leaves out the row term, delta = sum(grad_output × output)',
      fix: 'Use dS = P × (dP - delta).',
      delta: 'none',
    },
    {
      does: "rebuilds the weights from the row's maximum alone",
      fix: 'Save max + log(sum), not the maximum.',
      isUnnormalised: true,
    },
    ...(softCap
      ? [
          {
            does: "leaves out the soft cap's derivative",
            fix: 'Multiply dS by 1 - tanh².',
            ignoresCap: true,
          },
        ]
      : []),
    ...(members > 1 ? [0, members - 1] : []).map((only) => ({
      does: `takes dK and dV from only the ${only ? 'last' : 'first'} of the ${members} heads that share them`,
      fix: 'Sum dK and dV over the heads of each group.',
      counts: (_row: number, _key: number, member: number) => member === only,
    })),
    ...cutsOf(keys).flatMap((tile): Mistake[] => [
      ...[true, false].map((isNormalised) => ({
        does: `takes the row term, delta, from each block of ${tile} keys instead of from the whole row`,
        fix: 'Compute delta = sum(grad_output × output) once, from the final, merged output.',
        delta: { tile, isNormalised },
      })),
      {
        does: `keeps only its last tile, keys ${lastTile(keys, tile)} to ${keys - 1}`,
        fix: accumulate,
        counts: (_, key) => key >= lastTile(keys, tile),
      },
    ]),
    ...cutsOf(queries).map((tile): Mistake => ({
      does: `keeps only its last tile, queries ${lastTile(queries, tile)} to ${queries - 1}`,
      fix: accumulate,
      counts: (row) => row >= lastTile(queries, tile),
    })),
    ...TILE_SIZES.filter((tile) => tile < keys).flatMap((tile): Mistake[] => [
      ...(keys % tile
        ? [
            {
              does: `skips the last partial tile, keys ${whole(keys, tile)} to ${keys - 1}`,
              fix: roundUp,
              counts: (_: number, key: number) => key < whole(keys, tile),
            },
          ]
        : []),
      ...(queries % tile
        ? [
            {
              does: `skips the last partial tile, queries ${whole(queries, tile)} to ${queries - 1}`,
              fix: roundUp,
              counts: (row: number) => row < whole(queries, tile),
            },
          ]
        : []),
      {
        does: `skips the tiles of ${tile} on the diagonal`,
        fix: 'Start the loop at the diagonal tile, and mask inside it.',
        counts: (row, key) => Math.floor((row + shift) / tile) !== Math.floor(key / tile),
      },
    ]),
  ];
}

/** A head's scores and dP, which every mistake starts from. */
export class BackwardModel {
  private readonly rows: {
    scores: Float64Array;
    bias: Float64Array;
    max: number;
    logsumexp: number;
    dp: Float64Array;
  }[];

  constructor(private readonly head: Head) {
    const { queries, keys, valueDim, v, gradOut = new Float64Array() } = head;
    this.rows = Array.from({ length: queries }, (_, row) => {
      const [scores, bias] = [scoresOf(head, row), new Float64Array(keys)];
      biasRow(head, row, bias);
      const max = scores.reduce((most, score, key) => Math.max(most, score + bias[key]), -Infinity);
      const sum = scores.reduce(
        (total, score, key) => total + Math.exp(score + bias[key] - max),
        0,
      );
      const dp = scores.map((_score, key) => dotRows(gradOut, row, v, key, valueDim));
      return { scores, bias, max, logsumexp: max + Math.log(sum), dp };
    });
  }

  gradients(mistake: Mistake, member: number): Gradients {
    const {
      q,
      k,
      v,
      keys,
      headDim,
      valueDim,
      scale,
      softCap,
      gradOut = new Float64Array(),
    } = this.head;
    const [dq, dk, dv] = [q, k, v].map(({ length }) => new Float64Array(length));
    this.rows.forEach(({ scores, bias, max, logsumexp, dp }, row) => {
      if (Number.isNaN(logsumexp)) return;
      const { recomputes } = mistake;
      const weights = recomputes
        ? softmax(scores.map((score, key) => (recomputes(row, key) ? score : -Infinity)))
        : scores.map((score, key) => Math.exp(score + bias[key] - logsumexp));
      const { tile = keys, isNormalised = false } =
        typeof mistake.delta === 'object' ? mistake.delta : {};
      for (let start = 0; start < keys; start += tile) {
        const end = Math.min(keys, start + tile);
        let [delta, mass] = [0, 0];
        for (let key = start; key < end; key++) {
          delta += weights[key] * dp[key];
          mass += weights[key];
        }
        if (isNormalised && mass > 0) delta /= mass;
        if (mistake.delta === 'none') delta = 0;
        for (let key = start; key < end; key++) {
          if (mistake.counts?.(row, key, member) === false) continue;
          const weight = mistake.rebuild
            ? Math.exp(mistake.rebuild(scores[key], bias[key]) - logsumexp)
            : weights[key] * (mistake.isUnnormalised ? Math.exp(logsumexp - max) : 1);
          const slope = softCap && !mistake.ignoresCap ? 1 - (scores[key] / softCap) ** 2 : 1;
          const gradient = weight * (dp[key] - delta) * slope * scale;
          addRow(dq, row, k, key, headDim, gradient);
          addRow(dk, key, q, row, headDim, gradient);
          addRow(dv, key, gradOut, row, valueDim, weight);
        }
      }
    });
    return { dq, dk, dv };
  }
}
