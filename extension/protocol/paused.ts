/** A tensor of a paused program. The probe's paused/tensor.py writes it. */
import type { Packing } from '../model/packing';
import type { PackedFloats } from './heatmap';
import type { LayoutStep } from './layouts';
import type { Place } from './report';

export interface TensorSummary {
  nan: number;
  inf: number;
  /** Of the finite values, if there are any. */
  range?: [number, number];
  firstNan?: number[];
  firstInf?: number[];
  /** The index of the finite value of the largest size. */
  peak?: number[];
}

/** The last two axes at one index, or a block of them. */
export interface TensorMatrix {
  /** An element in the block. For a nested tensor the first index is the item. */
  index: number[];
  /** Of the tensor, with the sizes of that item if it is nested. */
  shape: number[];
  top: number;
  left: number;
  rows: number;
  columns: number;
  values: PackedFloats;
}

export interface PausedTensor {
  /** Its class. */
  kind: string;
  dtype: string;
  device: string;
  /** A ragged axis is "j". */
  shape: (number | string)[];
  requiresGrad: boolean;
  gradFn?: string;
  /** The last is its own, or that of a nested tensor's values. None if it is not strided. */
  layouts: LayoutStep[];
  packing?: Packing;
  /** Absent for a tensor that is too large. */
  summary?: TensorSummary;
  matrix?: TensorMatrix;
  /** Why there is no matrix. */
  unread?: string;
}

export interface TensorReading {
  expression: string;
  /** Where the program was paused. */
  place?: Place;
  tensor: PausedTensor;
}
