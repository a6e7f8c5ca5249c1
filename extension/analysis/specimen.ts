/** Turns a captured call into heads that the kernels can replay, beside what PyTorch computed. */
import { type Bias, type Head } from '../../kernels/attention';
import { type Call, CaptureError, type TensorSource } from '../capture/capture';
import type { Role } from '../capture/schema';
import { extentOf, HeadGrid, type HeadIndex } from '../model/heads';
import { type Floats, gather, selectRows } from '../model/matrix';
import { FLOAT_DTYPES, type FloatDtype } from '../model/precision';
import { GRADIENT_ROLES, type GradientRole } from '../protocol/heatmap';

export type ResultRole = 'out' | GradientRole;

export interface Result {
  role: ResultRole;
  /** Positions in `heads` whose replays add up to this matrix: several where k or v is shared. */
  members: number[];
  columns: number;
  measured: Floats;
}

/** The smallest part of a call that can be compared on its own. */
export interface Specimen {
  dtype: FloatDtype;
  heads: { index: HeadIndex; head: Head }[];
  results: Result[];
  /** Where only some queries were taken, their rows in the call. */
  rows?: number[];
}

export function gridOf({ tensors: { q, k, v } }: Call): HeadGrid {
  return new HeadGrid([q.shape, k.shape, v.shape]);
}

export function groupsOf(call: Call): HeadIndex[][] {
  const { q, k, v } = call.tensors;
  return gridOf(call).groups([q.shape, k.shape, v.shape]);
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

/** Whether the call returned and all its inputs were kept. */
export function isReplayable({ tensors, stored }: Call): boolean {
  return Boolean(tensors.out && stored.q && stored.k && stored.v && (!tensors.mask || stored.mask));
}

export function loadSpecimen(call: Call, source: TensorSource, group: HeadIndex[]): Specimen {
  const { tensors, stored, scale, causal } = call;
  const [queries, headDim] = tensors.q.shape.slice(-2);
  const [keys, valueDim] = tensors.v.shape.slice(-2);
  requireAgreeingShapes(call);
  const heads = group.map((index) => {
    const read = (role: Role): Floats => readMatrix(call, source, role, index);
    const head: Head = {
      ...{ queries, keys, headDim, valueDim, scale, causal },
      q: read('q'),
      k: read('k'),
      v: read('v'),
      bias: tensors.mask && readBias(call, source, index, keys),
      gradOut: stored.gradOut && read('gradOut'),
    };
    return { index, head };
  });
  return { dtype: dtypeOf(call), heads, results: loadResults(call, source, group) };
}

function requireAgreeingShapes({ tensors, id }: Call): void {
  const [queries, headDim] = tensors.q.shape.slice(-2);
  const [keys, valueDim] = tensors.v.shape.slice(-2);
  const expected: [Role[], number[]][] = [
    [
      ['q', 'dq'],
      [queries, headDim],
    ],
    [
      ['k', 'dk'],
      [keys, headDim],
    ],
    [
      ['v', 'dv'],
      [keys, valueDim],
    ],
    [
      ['out', 'gradOut'],
      [queries, valueDim],
    ],
  ];
  for (const [roles, size] of expected) {
    const odd = roles.find(
      (role) => (tensors[role]?.shape.slice(-2) ?? size).join() !== size.join(),
    );
    if (odd)
      throw new CaptureError(
        `The shapes in call ${id} disagree: ${odd} should end in [${size.join(', ')}].`,
      );
  }
}

export function loadResults(call: Call, source: TensorSource, group: HeadIndex[]): Result[] {
  const grid = gridOf(call);
  const results = new Map<string, Result>();
  for (const role of ['out', ...GRADIENT_ROLES] as const) {
    const shape = call.tensors[role]?.shape;
    if (!shape || !call.stored[role]) continue;
    group.forEach((index, member) => {
      const key = [role, ...grid.indicesIn(shape, index)].join();
      const result = results.get(key) ?? {
        role,
        members: [],
        columns: shape[shape.length - 1],
        measured: readMatrix(call, source, role, index),
      };
      result.members.push(member);
      results.set(key, result);
    });
  }
  return [...results.values()];
}

/** Some queries of one head. Their output and dQ do not depend on the other queries. */
export function narrowToRows(specimen: Specimen, member: number, rows: number[]): Specimen {
  const { index, head } = specimen.heads[member];
  const values = new Float32Array(rows.length * head.keys).map((_, at) => {
    const [row, key] = [rows[Math.floor(at / head.keys)], at % head.keys];
    if (head.causal && key > row) return -Infinity;
    return head.bias?.values[row * head.bias.rowStride + key] ?? 0;
  });
  const narrowed: Head = {
    ...head,
    queries: rows.length,
    causal: false,
    q: selectRows(head.q, head.headDim, rows),
    gradOut: head.gradOut && selectRows(head.gradOut, head.valueDim, rows),
    bias: { values, rowStride: head.keys },
  };
  const results = specimen.results
    .filter(({ role, members }) => isByQuery(role) && members.length === 1 && members[0] === member)
    .map((result) => ({
      ...result,
      members: [0],
      measured: selectRows(result.measured, result.columns, rows),
    }));
  return { dtype: specimen.dtype, heads: [{ index, head: narrowed }], results, rows };
}

export function isByQuery(role: Role): boolean {
  return role === 'out' || role === 'dq';
}

function readMatrix(
  call: Call,
  source: TensorSource,
  role: Role,
  index: HeadIndex,
  size?: number[],
): Floats {
  const facts = call.tensors[role];
  const stored = call.stored[role];
  if (!facts || !stored) throw new CaptureError(`The capture did not keep ${role} of this call.`);
  const first = gridOf(call)
    .indicesIn(facts.shape, index)
    .reduce((offset, at, axis) => offset + at * facts.strides[axis], facts.storageOffset);
  const shape = size ?? facts.shape.slice(-2);
  const strides = matrixStrides(facts.shape, facts.strides);
  return gather(
    source.read(stored, facts.dtype, first, extentOf({ shape, strides })),
    shape,
    strides,
  );
}

/** The last two strides, with 0 for an axis that is missing or broadcast. */
function matrixStrides(shape: number[], strides: number[]): number[] {
  return [-2, -1].map((axis) => ((shape.at(axis) ?? 1) === 1 ? 0 : (strides.at(axis) ?? 0)));
}

function readBias(
  call: Call,
  source: TensorSource,
  index: HeadIndex,
  keys: number,
): Bias | undefined {
  const { mask, q } = call.tensors;
  if (!mask) return undefined;
  const perQuery = matrixStrides(mask.shape, mask.strides)[0] !== 0;
  const values = readMatrix(call, source, 'mask', index, [
    perQuery ? q.shape[q.shape.length - 2] : 1,
    keys,
  ]);
  return {
    values: mask.dtype === 'bool' ? values.map((keep) => (keep ? 0 : -Infinity)) : values,
    rowStride: perQuery ? keys : 0,
  };
}
