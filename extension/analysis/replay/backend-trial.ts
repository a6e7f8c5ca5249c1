/** Whether one head's gradients would survive a backend's rounding. */
import type { Head, Kernels, Replay } from '../../../kernels/attention';
import { replayAs } from '../../../kernels/backend-replay';
import type { Dtype } from '../../../kernels/backends';
import { withQueries } from '../../../kernels/masking';
import { largestSize } from '../../../kernels/range';
import type { Call } from '../../capture/capture';
import type { Backend } from '../../model/backend-choice';
import type { HeadIndex } from '../../model/heads';
import { rowNorms } from '../../model/matrix';
import { PRECISION, spacingAt } from '../../model/precision';
import { dtypeOf, type HeadGroup } from '../read/head-group';
import { MODEL_WORK } from '../read/sampling';
import { confirm, errorRank } from './compare';
import { type Fault, faultOf } from './fault';
import { MOST_LOGSUMEXP_ERROR, SPACINGS_LOST } from './tolerance';

const ROWS_TRIED = 4;
export const ROUNDINGS_TRIED = 32;

export interface Trial {
  call: Call;
  index: HeadIndex;
  head: Head;
  backend: Backend;
  /** The calls that this one stands in for. */
  later: Call[];
}

export interface ModelledFailure {
  fault: Fault;
  /** The first step with scores as large as those that failed. */
  step: number;
  largestScore: number;
  /** How many of the roundings failed. */
  roundingsFailed?: number;
}

/** By the mechanisms that the models have: a coarse logsumexp, or a dS past float16's end. */
export function isAtRisk(call: Call, later: Call[]): boolean {
  const dtype = dtypeOf(call);
  const isCoarse =
    lossAt(largestOf([call, ...later])) > Math.max(MOST_LOGSUMEXP_ERROR, PRECISION[dtype].epsilon);
  return (
    dtype !== 'float64' &&
    (isCoarse || call.backward?.maskedRowsIn !== undefined || mayOverflowHalf(call))
  );
}

export function mayGoNonfinite(call: Call, later: Call[]): boolean {
  return (
    weightsOverflowAt(largestOf([call, ...later]), call) ||
    call.backward?.maskedRowsIn !== undefined ||
    mayOverflowHalf(call)
  );
}

export function weightsOverflowAt(score: number, call: Call): boolean {
  return lossAt(score) > Math.log(PRECISION[dtypeOf(call)].largest);
}

export async function tryBackend(
  trial: Trial,
  kernels: Kernels,
  wantsError: boolean,
): Promise<Partial<Record<'wrong' | 'nonfinite', ModelledFailure | undefined>>> {
  const { call, head, later } = trial;
  const growth = largestOf([call, ...later]) / largestOf([call]) || 1;
  const [{ rowMax }] = await kernels.replay([{ ...head, gradOut: undefined }]);
  const incoming = rowNorms(head.gradOut ?? new Float32Array(), head.valueDim);
  const rows = [...rowMax.keys()]
    .filter((row) => incoming[row] > 0)
    .sort((a, b) => Math.abs(rowMax[b]) - Math.abs(rowMax[a]));
  const affordable = Math.max(
    1,
    Math.floor(MODEL_WORK / (3 * head.keys * (head.headDim + head.valueDim))),
  );
  const asItIs =
    wantsError || mayOverflowHalf(call)
      ? failureOn(trial, rows.slice(0, affordable), 1)
      : undefined;
  if (asItIs?.fault.kind === 'produced') return { nonfinite: asItIs };
  const riskiest = rows
    .slice(0, ROWS_TRIED)
    .filter((row) => weightsOverflowAt(growth * rowMax[row], call));
  return {
    wrong: asItIs,
    nonfinite: riskiest.length > 0 ? tryRoundings(trial, riskiest, growth) : undefined,
  };
}

/**
 * Whether a score rounds up or down is chance, and a GPU's last bits are not this run's. So the
 * rows are tried with q slightly larger each time, up through the scores that the run went on to reach.
 */
function tryRoundings(trial: Trial, rows: number[], growth: number): ModelledFailure | undefined {
  const factors = Array.from(
    { length: ROUNDINGS_TRIED },
    (_, at) => growth ** (at / (ROUNDINGS_TRIED - 1)) * (1 + at * 2 ** -13),
  );
  const failed = factors.filter((factor) => !isFinite(modelOf(trial, rows, factor).replay));
  const failure = failed.length > 0 ? failureOn(trial, rows, failed[0]) : undefined;
  return failure && { ...failure, roundingsFailed: failed.length };
}

function modelOf(
  { call, head, backend }: Trial,
  rows: number[],
  factor: number,
): { head: Head; replay: Replay } {
  const some = withQueries(head, rows);
  some.q = some.q.map((value) => value * factor);
  return { head: some, replay: replayAs(backend, dtypeOf(call) as Dtype, some) };
}

/** The model's results are judged as a real kernel's would be. */
function failureOn(trial: Trial, rows: number[], factor: number): ModelledFailure | undefined {
  if (rows.length === 0) return undefined;
  const { call, index, later } = trial;
  const { head, replay } = modelOf(trial, rows, factor);
  const columns = { dq: head.headDim, dk: head.headDim, dv: head.valueDim };
  const results = (['dv', 'dq', 'dk'] as const).flatMap((role): HeadGroup['results'] =>
    replay.gradients
      ? [{ role, members: [0], columns: columns[role], measured: replay.gradients[role] }]
      : [],
  );
  const comparison = confirm({ dtype: dtypeOf(call), heads: [{ index, head }], results, rows });
  const measure =
    comparison.measures.find(({ state }) => state === 'nonfinite') ??
    comparison.measures.find(({ state }) => state === 'wrong');
  if (!measure) return undefined;
  const fault = faultOf(call, comparison, measure);
  const peak = fault.replay?.peak.score ?? 0;
  const isExplained =
    fault.kind === 'inaccurate'
      ? errorRank(measure) <= Math.expm1(lossAt(peak))
      : weightsOverflowAt(peak, call) || mayOverflowHalf(call);
  if (!isExplained) return undefined;
  const reached =
    [call, ...later].find((each) => largestOf([each]) >= 0.99 * factor * largestOf([call])) ?? call;
  return { fault, step: reached.step, largestScore: largestOf([reached]) };
}

function isFinite({ gradients }: Replay): boolean {
  return [gradients?.dq, gradients?.dk, gradients?.dv].every(
    (values) => !values || largestSize(values) < Infinity,
  );
}

function largestOf(calls: Call[]): number {
  return calls.reduce((largest, { scores }) => Math.max(largest, scores?.largest ?? 0), 0);
}

/** The most that a rebuilt weight's exponent can be off by. */
function lossAt(score: number): number {
  return SPACINGS_LOST * spacingAt(score, 'float32');
}

/** Under a loss scale such an overflow is routine. */
function mayOverflowHalf(call: Call): boolean {
  const { gradOut, v } = call.tensors;
  const bound = (gradOut?.largest ?? 0) * (v.largest ?? 0) * v.shape[v.shape.length - 1];
  return (
    dtypeOf(call) === 'float16' &&
    (call.backward?.lossScale ?? 1) <= 1 &&
    bound > PRECISION.float16.largest
  );
}
