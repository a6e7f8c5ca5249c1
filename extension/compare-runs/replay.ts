/**
 * Replays each run's own inputs, to tell rounding from a real difference and to see which run is
 * off.
 */
import type { Kernels } from '../../kernels/attention';
import {
  groupsOf,
  groupWith,
  isRepeatable,
  isReplayable,
  loadHeadGroup,
} from '../analysis/read/head-group';
import { REFERENCE_WORK_LIMIT } from '../analysis/read/sampling';
import { confirm, hasState, screen, workOfGroup } from '../analysis/replay/compare';
import { Tolerance } from '../analysis/replay/tolerance';
import { type Floats, normOf } from '../model/matrix';
import { ERROR_FLOOR, type FloatDtype } from '../model/precision';
import type { Both } from '../protocol/comparison';
import { type AlignedCalls, scaled } from './aligned';
import { distanceOf, type Mismatch } from './distance';
import type { Side } from './side';

const ROWS_SAMPLED = 256;

interface Replayed {
  values: Floats;
  measuredNorm: number;
  columns: number;
  noise: number;
  error: number | null;
}

/** Undefined where either call cannot be replayed. */
export async function checkByReplay(
  pair: AlignedCalls,
  mismatch: Mismatch,
  dtype: FloatDtype,
  kernels: Kernels,
): Promise<Mismatch | undefined> {
  const factors = pair.factorsOf(mismatch.tensor);
  const a = await replay(pair.sides[0], mismatch, factors[0], dtype, kernels);
  const b = a && (await replay(pair.sides[1], mismatch, factors[1], dtype, kernels));
  if (!a || !b) return undefined;
  const errors: Both<number | null> = [a.error, b.error];
  if (mismatch.relative === undefined) return { ...mismatch, errors };
  const size = Math.max(a.measuredNorm, b.measuredNorm);
  const exact = distanceOf([a.values, b.values], a.columns);
  return {
    ...mismatch,
    errors,
    rounding: ERROR_FLOOR[dtype] + (a.noise + b.noise) / size,
    isInReplays: exact.relative * exact.size > (mismatch.relative * size) / 2,
  };
}

async function replay(
  side: Side,
  { tensor, flat = 0 }: Mismatch,
  factor: number,
  dtype: FloatDtype,
  kernels: Kernels,
): Promise<Replayed | undefined> {
  const { keptCall: call, source } = side;
  const index = side.indexOf(flat);
  const { q, k, v, mask, gradOut } = call.tensors;
  const given = [q, k, v, mask, tensor === 'out' ? undefined : gradOut];
  const isPlain = !call.isOpaque && !call.written?.alteredBy && isRepeatable(call);
  if (!isPlain || !isReplayable(call) || given.some((facts) => facts?.nonfinite)) return undefined;
  const group = groupWith(groupsOf(call), index) ?? [index];
  const headGroup = { ...loadHeadGroup(call, source, group), dtype, roundsScores: true };
  if (tensor === 'out') {
    headGroup.results = headGroup.results.filter(({ role }) => role === 'out');
    for (const { head } of headGroup.heads) head.gradOut = undefined;
  }
  const screened = await screen(headGroup, kernels);
  const isExact = hasState(screened, 'suspect') && workOfGroup(headGroup) <= REFERENCE_WORK_LIMIT;
  const { measures, replays } = isExact ? confirm(headGroup) : screened;
  const member = group.findIndex(
    (each) => each.sample === index.sample && each.head === index.head,
  );
  const measure = measures.find(({ role, members }) => role === tensor && members.includes(member));
  if (!measure) return undefined;
  return {
    values: scaled(measure.replayed, factor),
    measuredNorm: normOf(measure.measured) * factor,
    columns: measure.columns,
    noise:
      new Tolerance(headGroup, replays, measures, ROWS_SAMPLED).limitOf(measure).noise * factor,
    error: Number.isFinite(measure.distance) ? Math.min(measure.error, Number.MAX_VALUE) : null,
  };
}
