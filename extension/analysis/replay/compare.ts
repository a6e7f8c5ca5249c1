/** Compares results with a float32 replay, and confirms any that differ in float64. */
import type { Kernels, Replay } from '../../../kernels/attention';
import { replayAs } from '../../../kernels/backend-replay';
import { workOf } from '../../../kernels/masking';
import { replayReference } from '../../../kernels/reference';
import { dotRows } from '../../../kernels/rows';
import { BACKENDS } from '../../model/backend-choice';
import { difference, type Floats, normOf, rowNorms } from '../../model/matrix';
import { type HeadGroup, isByQuery, narrowToRows, type Result } from '../read/head-group';
import { MODEL_WORK } from '../read/sampling';
import {
  type Distance,
  exceedsGradient,
  type Limit,
  PLAIN_ERROR_RATIO,
  Tolerance,
} from './tolerance';

const ROWS_CONFIRMED = 64;
/** The screen estimates a limit from this many queries, or from one in this many of a long head. */
const ROWS_SCREENED = 32;
/** Of that estimate, so that neither it nor a float32 replay's own error hides a borderline head. */
const SHARE_SCREENED = 0.7;
/** An error counts as a constant factor if it is this many times what the factor leaves. */
const FACTOR_DOMINANCE = 3;
/** Rounding in a few rows can look like a factor by chance. */
const FACTOR_ROWS = 8;

/** A result that is well within its limit has a lower bound in the limit's place. */
export interface Measure extends Distance, Limit {
  replayed: Floats;
  state: 'agrees' | 'suspect' | 'wrong' | 'nonfinite';
  /** `distance` over `size`. Infinite where only the replay is zero. */
  error: number;
  /** The distance of a plain softmax of float32 scores. */
  plainDistance?: number;
}

export interface Comparison {
  headGroup: HeadGroup;
  replays: Replay[];
  measures: Measure[];
}

export function workOfGroup({ heads }: HeadGroup): number {
  return heads.length * workOf(heads[0].head);
}

export async function screen(headGroup: HeadGroup, kernels: Kernels): Promise<Comparison> {
  return (await screenAll([headGroup], kernels))[0];
}

export async function screenAll(headGroups: HeadGroup[], kernels: Kernels): Promise<Comparison[]> {
  const replays = await kernels.replay(
    headGroups.flatMap(({ heads }) => heads.map(({ head }) => head)),
  );
  return headGroups.map((headGroup) => {
    const rows = Math.max(ROWS_SCREENED, headGroup.heads[0].head.queries / ROWS_SCREENED);
    return measure(headGroup, replays.splice(0, headGroup.heads.length), rows, SHARE_SCREENED);
  });
}

export function confirm(headGroup: HeadGroup): Comparison {
  const replays = headGroup.heads.map(({ head }) => replayReference(head));
  const exact = measure(headGroup, replays, Infinity, 1);
  if (!hasState(exact, 'suspect')) return exact;
  const suspects = exact.measures.filter(({ state }) => state === 'suspect');
  measurePlain(headGroup, suspects);
  for (const each of suspects) {
    each.allowed = Math.max(each.allowed, PLAIN_ERROR_RATIO * (each.plainDistance ?? 0));
    each.state = each.distance > each.allowed ? 'wrong' : 'agrees';
  }
  return exact;
}

export function measurePlain({ heads }: HeadGroup, measures: Measure[]): void {
  const plain = heads.map(({ head }) => replayReference(head, 'float32'));
  for (const each of measures)
    each.plainDistance = normOf(difference(sumOver(each, plain).map(Math.fround), each.replayed));
}

export function relativeError(distance: number, size: number): number {
  return distance === 0 ? 0 : distance / size;
}

/** Whether the true values are smaller than what rounding may leave in their place. */
export function isUnderNoise({ size, noise }: Pick<Measure, 'size' | 'noise'>): boolean {
  return size < noise;
}

/** Of the gradients taken as one vector, which says something where one of them is truly zero. */
export function jointError({ measures }: Comparison): number {
  const gradients = measures.filter(({ role }) => role !== 'out');
  const normOver = (field: 'distance' | 'size'): number =>
    normOf(Float64Array.from(gradients, (each) => each[field]));
  return relativeError(normOver('distance'), normOver('size'));
}

/** For ranking, not for print: the error, or the distance over the noise where that is larger. */
export function errorRank(of: Pick<Measure, 'distance' | 'size' | 'noise'>): number {
  return relativeError(of.distance, Math.max(of.size, of.noise));
}

/** For a head too long to replay whole in float64: the queries where the kernels differ most. */
export function confirmWorstRows({ headGroup, measures }: Comparison): Comparison | undefined {
  const [worst] = measures
    .filter(({ role }) => isByQuery(role))
    .sort((a, b) => errorRank(b) - errorRank(a)) as (Measure | undefined)[];
  if (!worst) return undefined;
  const errors = rowNorms(difference(worst.measured, worst.replayed), worst.columns);
  const rows = [...errors.keys()].sort((a, b) => errors[b] - errors[a]).slice(0, ROWS_CONFIRMED);
  return confirm(narrowToRows(headGroup, worst.members[0], rows));
}

/** The distance that a model of this backend's rounding leaves on the same input, where time allows. */
export function modelledDistance(
  { headGroup }: Comparison,
  measure: Measure,
  backend: string | undefined,
): number | undefined {
  const { dtype, heads } = headGroup;
  const modelled = BACKENDS.find((each) => each === backend);
  if (!modelled || dtype === 'float64' || workOfGroup(headGroup) > MODEL_WORK) return undefined;
  const replays = heads.map(({ head }) => replayAs(modelled, dtype, head));
  return normOf(difference(sumOver(measure, replays), measure.replayed));
}

export function hasState({ measures }: Comparison, state: Measure['state']): boolean {
  return measures.some((each) => each.state === state);
}

function measure(headGroup: HeadGroup, replays: Replay[], rows: number, share: number): Comparison {
  const results = headGroup.results.map((result) => {
    const replayed = sumOver(result, replays);
    const distance = normOf(difference(result.measured, replayed));
    return { ...result, replayed, distance, size: normOf(replayed) };
  });
  const tolerance = new Tolerance(headGroup, replays, results, rows);
  const measures = results.map((result): Measure => {
    const { measured, distance, size } = result;
    const least = tolerance.least(result);
    const limit = distance <= least ? { allowed: least, noise: least } : tolerance.limitOf(result);
    const asFactor = distance > least ? least + limitForFactor(result, results) : Infinity;
    if (asFactor < limit.allowed) limit.allowed = limit.noise = asFactor;
    const finiteState = distance <= Math.max(least, share * limit.allowed) ? 'agrees' : 'suspect';
    const state = measured.every(Number.isFinite) ? finiteState : 'nonfinite';
    return { ...result, ...limit, state, error: relativeError(distance, size) };
  });
  return { headGroup, replays, measures };
}

/**
 * dQ and dK are made of the same dS, so rounding does not scale one and leave the other. Where that
 * is what happened, the limit follows the noise that was measured, not the most that is possible.
 */
function limitForFactor(result: Distance & Pick<Measure, 'replayed'>, results: Distance[]): number {
  const { role, measured, replayed, columns, distance, size } = result;
  if (role !== 'dq' && role !== 'dk') return Infinity;
  const others = results.filter((each) => each.role === (role === 'dq' ? 'dk' : 'dq'));
  if (others.length === 0 || size === 0) return Infinity;
  const factor = dotRows(replayed, 0, measured, 0, measured.length) / size ** 2;
  const left = normOf(
    difference(
      measured,
      replayed.map((value) => value * factor),
    ),
  );
  const inOthers = Math.max(...others.map((each) => relativeError(each.distance, each.size)));
  const noise = FACTOR_DOMINANCE * Math.max(left, inOthers * size);
  if (distance <= noise) return Infinity;
  const rowCount = size ** 4 / normOf(rowNorms(replayed, columns).map((norm) => norm ** 2)) ** 2;
  return rowCount < FACTOR_ROWS ? Infinity : noise;
}

/** The gradient that is mostly error, although it matters and its limit allows that error. */
export function gradientLostInRounding({ headGroup, measures }: Comparison): Measure | undefined {
  return measures.find((each) => each.state === 'agrees' && exceedsGradient(headGroup, each));
}

function sumOver({ role, members, measured }: Result, replays: Replay[]): Float64Array {
  const sum = new Float64Array(measured.length);
  for (const { out, gradients } of members.map((member) => replays[member])) {
    const part = role === 'out' ? out : gradients?.[role];
    if (part) for (let i = 0; i < sum.length; i++) sum[i] += part[i];
  }
  return sum;
}
