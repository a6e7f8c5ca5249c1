/** Reads a captured call's strided, broadcast tensors as the dense heads that the kernels take. */
import type { Bias, Head } from '../../../kernels/attention';
import {
  type Call,
  CaptureError,
  type Runs,
  type StoredTensor,
  type TensorSource,
} from '../../capture/capture';
import type { Role, TensorFacts } from '../../capture/schema';
import { extentOf, HeadGrid, type HeadIndex } from '../../model/heads';
import { type Floats, gather } from '../../model/matrix';

/** In elements. Reading a smaller gap costs less than another system call. */
const SMALLEST_GAP_SKIPPED = 1024;

export function gridOf({ tensors: { q, k, v } }: Call): HeadGrid {
  return new HeadGrid([q.shape, k.shape, v.shape]);
}

export class CallReader {
  private readonly grid: HeadGrid;
  /** Heads that share a matrix share its copy. */
  private readonly copies = new Map<string, Floats>();

  constructor(
    private readonly call: Call,
    private readonly source: TensorSource,
    private readonly wantsBiasGradient = false,
  ) {
    requireAgreeingShapes(call);
    this.grid = gridOf(call);
  }

  head(index: HeadIndex): Head {
    const { tensors, stored, scale, causal, dropout, variant } = this.call;
    const { alibiSlopes, blocks, ...form } = variant ?? {};
    const [queries, headDim] = tensors.q.shape.slice(-2);
    const [keys, valueDim] = tensors.v.shape.slice(-2);
    const flat = index.sample * this.grid.heads + index.head;
    return {
      queries,
      keys,
      headDim,
      valueDim,
      scale,
      causal,
      ...form,
      q: this.matrix('q', index),
      k: this.matrix('k', index),
      v: this.matrix('v', index),
      gradOut: stored.gradOut && this.matrix('gradOut', index),
      bias: tensors.mask && this.bias(tensors.mask, index, queries, keys),
      alibiSlope: alibiSlopes?.[flat % alibiSlopes.length],
      sink: tensors.sinks && this.matrix('sinks', index)[0],
      blocks: blocks && {
        queries: blocks.size,
        keys: blocks.size,
        visible: this.read(
          blocks.facts,
          blocks.stored,
          index,
          [queries, keys].map((rows) => Math.ceil(rows / blocks.size)),
        ),
      },
      dropout: stored.keep && {
        probability: dropout,
        keep: this.matrix('keep', index, [queries, keys]),
      },
    };
  }

  matrix(
    role: Role,
    index: HeadIndex,
    size?: number[],
    decode?: (value: number) => number,
  ): Floats {
    const [facts, stored] = [this.call.tensors[role], this.call.stored[role]];
    if (!facts || !stored) throw new CaptureError(`The capture did not keep ${role} of this call.`);
    return this.read(facts, stored, index, size ?? [1, ...facts.shape].slice(-2), decode);
  }

  /** One query's row of a tensor that broadcasts against the scores. */
  row(role: Role, index: HeadIndex, row: number, decode?: (value: number) => number): Floats {
    const [facts, stored] = [this.call.tensors[role], this.call.stored[role]];
    if (!facts || !stored) throw new CaptureError(`The capture did not keep ${role} of this call.`);
    const storageOffset = facts.storageOffset + row * matrixStrides(facts)[0];
    const keys = this.call.tensors.k.shape.at(-2) ?? 1;
    return this.read({ ...facts, storageOffset }, stored, index, [1, keys], decode);
  }

  biasRow(index: HeadIndex, row: number): Floats {
    return this.row(
      'mask',
      index,
      row,
      this.call.tensors.mask?.dtype === 'bool' ? asBias : undefined,
    );
  }

  private bias(mask: TensorFacts, index: HeadIndex, queries: number, keys: number): Bias {
    const wantsGradient = this.wantsBiasGradient;
    // An expanded bias repeats its rows, but each has a gradient of its own.
    const perQuery = wantsGradient ? (mask.shape.at(-2) ?? 1) > 1 : matrixStrides(mask)[0] !== 0;
    const decode = mask.dtype === 'bool' ? asBias : undefined;
    const values = this.matrix('mask', index, [perQuery ? queries : 1, keys], decode);
    return { values, rowStride: perQuery ? keys : 0, wantsGradient };
  }

  private read(
    facts: TensorFacts,
    stored: StoredTensor,
    index: HeadIndex,
    shape: number[],
    decode?: (value: number) => number,
  ): Floats {
    const first = facts.storageOffset + this.grid.offsetIn(facts, index);
    const strides = matrixStrides(facts);
    const key = [stored.path, stored.key, first, ...shape, ...strides, Boolean(decode)].join();
    let copy = this.copies.get(key);
    if (!copy) {
      const { runs, packedStrides } = runsOf(first, shape, strides);
      copy = gather(this.source.read(stored, facts.dtype, runs), shape, packedStrides);
      if (decode) for (let at = 0; at < copy.length; at++) copy[at] = decode(copy[at]);
      this.copies.set(key, copy);
    }
    return copy;
  }
}

function asBias(keep: number): number {
  return keep ? 0 : -Infinity;
}

/** In a time-major layout one head's rows lie all over its tensor, so each is read on its own. */
function runsOf(
  first: number,
  shape: number[],
  strides: number[],
): { runs: Runs; packedStrides: number[] } {
  const outer = strides[0] >= strides[1] ? 0 : 1;
  const count = extentOf({ shape: [shape[1 - outer]], strides: [strides[1 - outer]] });
  if (strides[outer] - count < SMALLEST_GAP_SKIPPED) {
    return {
      runs: { first, count: extentOf({ shape, strides }), times: 1, stride: 0 },
      packedStrides: strides,
    };
  }
  const runs = { first, count, times: shape[outer], stride: strides[outer] };
  return { runs, packedStrides: strides.with(outer, count) };
}

/** The last two strides, with 0 for an axis that is missing or broadcast. */
function matrixStrides({ shape, strides }: TensorFacts): number[] {
  return [-2, -1].map((axis) => ((shape.at(axis) ?? 1) === 1 ? 0 : (strides.at(axis) ?? 0)));
}

function requireAgreeingShapes({ tensors, id }: Call): void {
  const [queries, headDim] = tensors.q.shape.slice(-2);
  const [keys, valueDim] = tensors.v.shape.slice(-2);
  const expected: Partial<Record<Role, number[]>> = {
    k: [keys, headDim],
    out: [queries, valueDim],
    gradOut: [queries, valueDim],
    dq: [queries, headDim],
    dk: [keys, headDim],
    dv: [keys, valueDim],
    dbias: tensors.mask?.shape.slice(-2) ?? [],
  };
  for (const [role, size] of Object.entries(expected)) {
    if ((tensors[role as Role]?.shape.slice(-2) ?? size).join() === size.join()) continue;
    throw new CaptureError(
      `The shapes in call ${id} disagree: ${role} should end in [${size.join(', ')}].`,
    );
  }
}
