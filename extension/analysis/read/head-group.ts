/** Turns a captured call into heads that the kernels can replay, beside what PyTorch computed. */
import type { Head } from '../../../kernels/attention';
import { withQueries } from '../../../kernels/masking';
import { selectRows } from '../../../kernels/rows';
import type { Call, TensorSource } from '../../capture/capture';
import type { Role, TensorFacts } from '../../capture/schema';
import { type HeadIndex, sizeOf } from '../../model/heads';
import { type Floats, rowNorms } from '../../model/matrix';
import { staysInside } from '../../model/packing';
import { FLOAT_DTYPES, type FloatDtype } from '../../model/precision';
import { GRADIENT_ROLES } from '../../model/roles';
import type { GradientRole } from '../../protocol/heatmap';
import { CallReader, gridOf } from './call-reader';

/** Cells of the bias's gradient that one group of heads may hold. */
const BIAS_GRADIENT_CELLS = 2 ** 24;
/** What PyTorch 2.11 puts in place of false. */
const CUDNN_FILL = -65504;
const FUSED_BACKENDS = ['cpu-flash', 'flash', 'efficient', 'cudnn'];

export type ResultRole = 'out' | GradientRole;

export interface Result {
  role: ResultRole;
  /** Positions in `heads` whose replays add up to this matrix: several where k or v is shared. */
  members: number[];
  columns: number;
  measured: Floats;
}

/** The smallest part of a call that can be compared on its own. */
export interface HeadGroup {
  /** The coarsest that it may have rounded to. */
  dtype: FloatDtype;
  /** It is not known to hold its scores in float32, as fused backends do. */
  roundsScores?: boolean;
  /** Its products may be TensorFloat-32, which cuts digits off in place of rounding. */
  truncates?: boolean;
  /** The norms of dQ and dK in an average head of the call. */
  typical?: Record<'dq' | 'dk', number>;
  heads: { index: HeadIndex; head: Head }[];
  results: Result[];
  /** Where only some queries were taken, their rows in the call. */
  rows?: number[];
}

/** The smallest groups of heads that share no gradient with another. */
export function groupsOf(call: Call): HeadIndex[][] {
  const { q, k, v, dbias } = call.tensors;
  const shared = dbias && comparesBiasGradient(call) ? [dbias.shape] : [];
  return gridOf(call).groups([q.shape, k.shape, v.shape, ...shared]);
}

/** A bias that is the same for every key has a gradient of zero, which says nothing. */
export function comparesBiasGradient(call: Call): boolean {
  const { q, k, v, dbias } = call.tensors;
  if (!dbias || !call.stored.dbias || dbias.shape.at(-1) !== k.shape.at(-2)) return false;
  const sharing = gridOf(call).groupSize([q.shape, k.shape, v.shape, dbias.shape]);
  return sharing * sizeOf(dbias.shape.slice(-2)) <= BIAS_GRADIENT_CELLS;
}

export function groupWith(
  groups: HeadIndex[][],
  { sample, head }: HeadIndex,
): HeadIndex[] | undefined {
  return groups.find((group) =>
    group.some((index) => index.sample === sample && index.head === head),
  );
}

export function dtypeOf(call: Call): FloatDtype {
  return FLOAT_DTYPES.find((dtype) => dtype === call.tensors.q.dtype) ?? 'float32';
}

/** The coarsest dtype that the call may have rounded to, which sets how much error is rounding. */
export function precisionOf(call: Call): FloatDtype {
  const { traits, device, tensors, declared } = call;
  // Triton multiplies float32 as TensorFloat-32, which has float16's digits.
  const inner = traits.isCustomKernel && device.startsWith('cuda') ? 'float16' : undefined;
  const used = [dtypeOf(call), tensors.v.dtype, tensors.out?.dtype, declared?.innerDtype, inner];
  return FLOAT_DTYPES.findLast((dtype) => used.includes(dtype)) ?? 'float32';
}

/** Whether the call returned, all its inputs were kept, and any offsets can be followed. */
export function isReplayable(call: Call): boolean {
  const { tensors, stored } = call;
  const isKept = stored.q && stored.k && stored.v && (!tensors.mask || stored.mask);
  return Boolean(tensors.out && isKept) && hasValidOffsets(call);
}

function hasValidOffsets({ variant: { packing } = {}, tensors: { q, k } }: Call): boolean {
  return (
    !packing ||
    (packing.queryOffsets.length === packing.keyOffsets.length &&
      staysInside(packing.queryOffsets, q.shape.at(-2) ?? 0) &&
      staysInside(packing.keyOffsets, k.shape.at(-2) ?? 0))
  );
}

/** Whether the replay is the call that ran, dropout included. */
export function isRepeatable({ dropout, stored }: Call): boolean {
  return dropout === 0 || Boolean(stored.keep);
}

/** Autograd is right about whatever was written by hand, and a kernel's forward may be any variant. */
export function mayDiffer({ traits, isOpaque = false }: Call, role: ResultRole): boolean {
  return traits.isPlainAutograd || (role === 'out' && (isOpaque || traits.isCustomKernel));
}

export function loadHeadGroup(call: Call, source: TensorSource, group: HeadIndex[]): HeadGroup {
  const reader = new CallReader(call, source, comparesBiasGradient(call));
  const mayFill =
    call.backend === 'cudnn' && call.tensors.mask?.dtype === 'bool' && call.stored.out;
  const heads = group.map((index) => {
    const head = asSeenBy(call.backend, reader.head(index));
    return { index, head: mayFill ? withFilledRows(head, reader.matrix('out', index)) : head };
  });
  const typicalOf = (facts: TensorFacts | undefined): number =>
    facts ? (facts.norm ?? 0) / Math.sqrt(sizeOf(facts.shape.slice(0, -2))) : 0;
  return {
    ...arithmeticOf(call),
    typical: { dq: typicalOf(call.tensors.dq), dk: typicalOf(call.tensors.dk) },
    heads,
    results: loadResults(call, source, group),
  };
}

export function isFused({ backend }: Call): boolean {
  return FUSED_BACKENDS.some((fused) => fused === backend);
}

function arithmeticOf(call: Call): Pick<HeadGroup, 'dtype' | 'roundsScores' | 'truncates'> {
  const dtype = precisionOf(call);
  if (isFused(call)) return { dtype };
  const isWide = dtypeOf(call) === 'float32';
  // A matmul precision of "medium" allows bfloat16.
  if (isWide && call.reducedMatmul) return { dtype: 'bfloat16', roundsScores: true };
  const truncates = isWide && dtype === 'float16' && call.device.startsWith('cuda');
  return { dtype, roundsScores: true, truncates };
}

/** The efficient backend multiplies by log2(e), which makes a fill such as finfo.min into -inf. */
export function asSeenBy(backend: string | undefined, head: Head): Head {
  const { bias } = head;
  const overflows = (value: number): boolean =>
    value > -Infinity && Math.fround(value * Math.LOG2E) === -Infinity;
  if (backend !== 'efficient' || !bias?.values.some(overflows)) return head;
  const values = bias.values.map((value) => (overflows(value) ? -Infinity : value));
  return { ...head, bias: { ...bias, values } };
}

/**
 * Some releases hand cuDNN a boolean mask as a finite bias, so that a query with no visible key
 * attends to all of them. An output that is not zeros shows where that happened.
 */
export function withFilledRows(head: Head, out: Floats): Head {
  const { bias, keys, valueDim } = head;
  if (!bias) return head;
  let filled: Floats | undefined;
  rowNorms(out, valueDim).forEach((norm, row) => {
    const [start, end] = [row * bias.rowStride, row * bias.rowStride + keys];
    if (norm !== 0 && bias.values.subarray(start, end).every((value) => value === -Infinity))
      (filled ??= bias.values.slice()).fill(CUDNN_FILL, start, end);
  });
  return filled ? { ...head, bias: { ...bias, values: filled } } : head;
}

export function loadResults(call: Call, source: TensorSource, group: HeadIndex[]): Result[] {
  const grid = gridOf(call);
  const reader = new CallReader(call, source);
  const results = new Map<string, Result>();
  for (const role of ['out', ...GRADIENT_ROLES] as const) {
    const shape = call.tensors[role]?.shape;
    if (!shape || !call.stored[role]) continue;
    if (role === 'dbias' && !comparesBiasGradient(call)) continue;
    group.forEach((index, member) => {
      const key = [role, ...grid.indicesIn(shape, index)].join();
      const result = results.get(key) ?? {
        role,
        members: [],
        columns: shape[shape.length - 1],
        measured: reader.matrix(role, index),
      };
      result.members.push(member);
      results.set(key, result);
    });
  }
  return [...results.values()];
}

/** Some queries of one head. */
export function narrowToRows(headGroup: HeadGroup, member: number, rows: number[]): HeadGroup {
  const { index, head } = headGroup.heads[member];
  const results = headGroup.results
    .filter(({ role, members }) => isByQuery(role) && members.length === 1 && members[0] === member)
    .map((result) => ({
      ...result,
      members: [0],
      measured: selectRows(result.measured, result.columns, rows),
    }));
  return { ...headGroup, heads: [{ index, head: withQueries(head, rows) }], results, rows };
}

export function isByQuery(role: Role): boolean {
  return role === 'out' || role === 'dq';
}
