/** A call on a device, with the figures that rules ask about. */
import type { Gpu } from '../gpus';
import { sizeOf } from '../heads';
import type { TensorLayout } from '../strides';
import type { CallForm } from './types';

export const INPUTS = ['q', 'k', 'v'] as const;

export interface Sizes {
  batch: number;
  heads: number;
  length: number;
  dim: number;
}

export type Operand = TensorLayout & Sizes;

export interface Subject extends Record<(typeof INPUTS)[number], Operand> {
  call: CallForm;
  mask: TensorLayout | undefined;
  /** The GPU's name. */
  device: string;
  /** 0 on anything but an NVIDIA GPU. */
  capability: number;
  /** What needs a gradient in the pass being judged. */
  learned: CallForm['learned'];
  /** Where the diagonal starts, if the call has one and the two corners give different ones. */
  corner: 'top-left' | 'bottom-right' | undefined;
}

export type Pass = 'forward' | 'backward';

export function subjectOf(call: CallForm, device: Gpu | 'cpu', pass: Pass): Subject {
  const [q, k, v] = INPUTS.map((role) => ({
    ...call.tensors[role],
    ...sizesOf(call.tensors[role]),
  }));
  const { variant, ragged } = call;
  const hasDiagonal = call.causal || variant?.window !== undefined;
  const isSquare = q.length === k.length && ragged?.shortest.query === ragged?.shortest.key;
  const trained = call.learned.length > 0 ? call.learned : [...INPUTS];
  return {
    call,
    q,
    k,
    v,
    mask: call.tensors.mask,
    device: device === 'cpu' ? 'CPU' : device.name,
    capability: device === 'cpu' ? 0 : (device.capability ?? 0),
    learned: pass === 'backward' ? trained : [],
    corner: hasDiagonal && !isSquare ? (variant?.corner ?? 'top-left') : undefined,
  };
}

/** Axes count from the end, as they broadcast. All those before the heads are the batch. */
export function sizesOf({ shape }: TensorLayout): Sizes {
  return {
    batch: sizeOf(shape.slice(0, -3)),
    heads: shape.at(-3) ?? 1,
    length: shape.at(-2) ?? 1,
    dim: shape.at(-1) ?? 1,
  };
}

/** The shape of the scores, to which a mask broadcasts. */
export function scoreShape({ q, k }: CallForm['tensors']): number[] {
  const rank = Math.max(q.shape.length, k.shape.length);
  const leading = Array.from({ length: Math.max(rank - 2, 0) }, (_, axis) => {
    const own = q.shape.at(axis - rank) ?? 1;
    return own === 1 ? (k.shape.at(axis - rank) ?? 1) : own;
  });
  return [...leading, sizesOf(q).length, sizesOf(k).length];
}

export const isDense = ({ call }: Subject): boolean => !call.ragged;
export const isRagged = ({ call }: Subject): boolean => call.ragged !== undefined;
