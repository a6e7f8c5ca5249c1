/** How much error is rounding, and how much is a fault. */
import type { Head, Replay } from '../../../kernels/attention';
import { largestSize } from '../../../kernels/range';
import {
  type Noise,
  roundingNoise,
  type Source,
  SOURCES,
  type Target,
} from '../../../kernels/rounding-noise';
import { addRow } from '../../../kernels/rows';
import { normOf } from '../../model/matrix';
import { PRECISION, spacingAt } from '../../model/precision';
import type { HeadGroup, Result } from '../read/head-group';

/** A fault's error is at least this many times that of a plain softmax of float32 scores. */
export const PLAIN_ERROR_RATIO = 8;

/** A limit is this many times the expected error, and as many times its noisiest query's. */
const MARGIN = 2.5;
/** Less for the first, where the expected error is already that of the coarsest way to write it. */
const MARGIN_OF_ROUNDED_SCORES = 1.75;
/** Rows that were picked for their errors are the far end of many. */
const MARGIN_OF_PICKED_ROWS = 5;
/** float32 sums in another order, approximate exponentials, and products split into 16-bit parts. */
const FLOAT32_ERROR = 1e-4;
/** A float32 logsumexp is off by up to this many of its steps. CPU flash reaches 9 at dimension 128. */
export const SPACINGS_LOST = 16;
/** Beyond this, what it does to the weights is a fault, however correct the kernel. */
export const MOST_LOGSUMEXP_ERROR = 1e-3;
/** The same for noise in one-hot rows, as a share of the gradient that the head passes on. */
const MOST_ONE_HOT_NOISE = 0.1;
/** A gradient under this share of the same is too small for its relative error to matter. */
const NEGLIGIBLE = 0.01;
/** A kernel may add up its tiles in 16 bits. */
const TILE = 64;

export interface Distance extends Result {
  /** The norms of the difference from the replay, and of the replay. */
  distance: number;
  size: number;
}

export interface Limit {
  /** The largest norm of an error that is no fault. */
  allowed: number;
  /** The largest that a correct kernel may leave. It is more where its noise would do harm. */
  noise: number;
}

/** The limits for the results of one group of heads, from what rounding does to its own inputs. */
export class Tolerance {
  private readonly unit: number;
  private readonly margin: number;
  private readonly noises: Noise[] = [];

  constructor(
    private readonly headGroup: HeadGroup,
    private readonly replays: Replay[],
    private readonly results: Distance[],
    private readonly mostRows = Infinity,
  ) {
    const { dtype, truncates, roundsScores, rows } = headGroup;
    const isNarrow = PRECISION[dtype].epsilon > PRECISION.float32.epsilon;
    // Cutting digits off errs twice as far as rounding, and always the same way.
    this.unit = isNarrow ? PRECISION[dtype].epsilon * (truncates ? 1 : 1 / 4) : 0;
    const margin = roundsScores && !truncates ? MARGIN_OF_ROUNDED_SCORES : MARGIN;
    this.margin = rows ? MARGIN_OF_PICKED_ROWS : margin;
  }

  /** No limit is lower, and this takes no pass over the scores. */
  least(result: Distance): number {
    return this.margin * Math.sqrt(this.inResult(result)) + this.inFloat32(result);
  }

  limitOf(result: Distance): Limit {
    const { role, members } = result;
    const noises = members.map((member) => this.noiseOf(member));
    const totalOf = (source: Source): number =>
      sum(noises.map(({ total, coherence }) => total[role][source] * coherence[role]));
    const largestOf = (source: Source): number =>
      Math.max(...noises.map(({ largest, coherence }) => largest[role][source] * coherence[role]));
    const sources = SOURCES.filter((source) => source !== 'oneHot');
    const shares = sources.map((source) => this.shareOf(source, result));
    const [expected, inOneRow] = [totalOf, largestOf].map((varianceOf) =>
      sum(sources.map((source, at) => varianceOf(source) * shares[at])),
    );
    const usual =
      this.margin * Math.sqrt(this.inResult(result) + expected) +
      MARGIN * Math.sqrt(inOneRow) +
      this.inFloat32(result) +
      sum(members.map((member) => this.underflow(this.headGroup.heads[member].head, result)));
    const oneHot = 2 * MARGIN * Math.sqrt(totalOf('oneHot'));
    const harmless =
      MOST_ONE_HOT_NOISE *
      Math.max(passedOn(this.headGroup, result), typicalOf(this.headGroup, result));
    return { allowed: usual + Math.min(oneHot, harmless), noise: usual + oneHot };
  }

  private noiseOf(member: number): Noise {
    const { heads, roundsScores = false } = this.headGroup;
    const arithmetic = { unit: this.unit, roundsScores };
    return (this.noises[member] ??= roundingNoise(
      heads[member].head,
      this.replays[member],
      arithmetic,
      this.mostRows,
    ));
  }

  /**
   * Not every kernel that may round its scores does. The results all come of the same weights, so
   * the output and another gradient show how much of that rounding there can have been.
   */
  private shareOf(source: Source, { role }: Distance): number {
    if (source === 'products' || role === 'out') return 1;
    const shownBy = (witness: Distance['role'], target: Target): number => {
      const witnesses = this.results.filter((each) => each.role === witness);
      const members = witnesses.flatMap((each) => each.members);
      const possible = sum(members.map((member) => this.noiseOf(member).total[target][source]));
      return sum(witnesses.map(({ distance }) => distance ** 2)) / possible;
    };
    const inBackward = role === 'dv' ? shownBy('dk', 'dkByWeights') : shownBy('dv', 'dv');
    const share = Math.max(shownBy('out', 'out'), inBackward);
    return share < 1 ? share : 1;
  }

  /** The variance from rounding the result itself, and its partial sums. */
  private inResult({ size, members }: Distance): number {
    const { heads, roundsScores } = this.headGroup;
    const { queries, keys } = heads[members[0]].head;
    return (this.unit * size) ** 2 * (2 + (roundsScores ? Math.max(queries, keys) / TILE : 0));
  }

  private inFloat32({ size, members }: Distance): number {
    const peak = Math.max(...members.map((member) => largestSize(this.replays[member].rowMax)));
    const lost = FLOAT32_ERROR + SPACINGS_LOST * spacingAt(peak, 'float32');
    return size * Math.min(lost, MOST_LOGSUMEXP_ERROR);
  }

  /** Values under the dtype's smallest are lost, in the result and in P and dS. */
  private underflow(head: Head, { role, measured }: Distance): number {
    const { dtype } = this.headGroup;
    const { tiny } = PRECISION[dtype === 'float64' ? 'float32' : dtype];
    const factors = { out: head.v, dq: head.k, dk: head.q, dv: head.gradOut, dbias: undefined };
    const rows = role === 'out' || role === 'dq' ? head.queries : head.keys;
    const factor = factors[role];
    const through = factor
      ? Math.max(1, Math.abs(head.scale)) * normOf(factor) * Math.sqrt(rows)
      : 0;
    return tiny * (Math.sqrt(measured.length) + through);
  }
}

/**
 * What noise in dQ or dK is weighed against. q, k and v are projections of one input, to which each
 * gradient goes back times the size of its projection: so grad_output times v, in the units of q or
 * of k.
 */
function passedOn(
  { heads }: HeadGroup,
  { role, members }: Result,
  valuesOf = (head: Head): Head['v'] => head.v,
): number {
  if (role !== 'dq' && role !== 'dk') return Infinity;
  const rmsOf = (values: Head['q']): number => normOf(values) / Math.sqrt(values.length);
  const own = members.map((member) => {
    const { head } = heads[member];
    const { q, k, gradOut } = head;
    return gradOut
      ? (normOf(gradOut) * rmsOf(valuesOf(head))) / rmsOf(role === 'dq' ? q : k) || 0
      : 0;
  });
  return Math.hypot(...own);
}

/** The norm of the same gradient in an average head of the call. */
function typicalOf({ typical }: HeadGroup, { role }: Result): number {
  return role === 'dq' || role === 'dk' ? (typical?.[role] ?? 0) : 0;
}

/** Whether an error is larger than its gradient, and matters beside the other heads and gradients. */
export function exceedsGradient(headGroup: HeadGroup, result: Distance): boolean {
  const { distance, size } = result;
  return (
    distance > Math.max(size, typicalOf(headGroup, result) / 2) &&
    distance > MOST_ONE_HOT_NOISE * passedOn(headGroup, result, centred) &&
    !isNegligible(headGroup, result)
  );
}

/** dS does not depend on the mean of v, which only adds to its rounding. */
function centred({ v, keys, valueDim }: Head): Head['v'] {
  const mean = new Float64Array(valueDim);
  for (let key = 0; key < keys; key++) addRow(mean, 0, v, key, valueDim, 1 / keys);
  return v.map((value, at) => value - mean[at % valueDim]);
}

export function isNegligible(headGroup: HeadGroup, result: Distance): boolean {
  return result.size <= NEGLIGIBLE * passedOn(headGroup, result);
}

function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}
