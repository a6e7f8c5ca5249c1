/** What the gradient heatmap is drawn from. */
import type { Backend } from '../model/backend-choice';
import type { Gpu } from '../model/gpus';
import type { HeadIndex } from '../model/heads';
import type { GRADIENT_ROLES, Spot } from '../model/roles';
import type { ResultName, Sweep } from './kernel-tests';
import type { LayoutSummary } from './layouts';
import type { OwnKernel, TileSubject } from './tiles';

export type GradientRole = (typeof GRADIENT_ROLES)[number];

export interface HeadRequest extends HeadIndex {
  call: number;
}

/** A call whose tensors were kept. */
export interface KeptCall {
  call: number;
  site: number;
  step: number;
  samples: number;
  heads: number;
  queries: number;
  keys: number;
  /** If only part of a large call was kept: the first sample and head of that part. */
  cutAt?: HeadIndex;
  hasBackward: boolean;
  hasOutput: boolean;
  /** The largest relative error against the replay. Null where a head was not compared. */
  errorByHead: (number | null)[];
  /** By head. A sink's gradient is one number, so it is stated and not drawn. */
  sinkCaptions?: Partial<Record<number, string>>;
  /** The place that a finding names in it, or else its own fault's. Counted as `worst` is. */
  spot?: Spot;
  dtype: string;
  /** Whose rounding to show: the backend that a finding predicts for, else the one that ran. */
  backend: Backend;
  state: 'nonfinite' | 'wrong' | 'agrees' | 'not-compared';
  worst: HeadIndex & { role: ResultName };
}

export interface StepPoint {
  step: number;
  /** Null where the step's values were NaN or Inf; absent where there were none. */
  largestScore?: number | null;
  /** The norm of dQ, dK and dV together, with any loss scale divided out. */
  gradientNorm?: number | null;
}

export interface SiteTensor {
  name: string;
  dtype: string;
  shape: number[];
  strides: number[];
  /** The number of items, for a nested tensor. */
  items?: number;
}

export interface Overview {
  calls: KeptCall[];
  /** The call that shows the first finding at its worst. */
  focus?: number;
  /** The sites of each map: one for a process, or for a test. */
  maps?: number[][];
  layouts: LayoutSummary[];
  tilings: TileSubject[];
  ownKernels: OwnKernel[];
  /** The GPU that the check was asked about. */
  gpu?: Gpu;
  /** The values at each step, indexed by site. */
  history: StepPoint[][];
  /** By site: the tensor layouts of its latest recorded call. */
  siteTensors: { step: number; tensors: SiteTensor[] }[];
  sweep?: Sweep;
}

/** Float64 values in base64, since JSON has no NaN or Inf. */
export type PackedFloats = string;

export interface GradientPicture {
  rows: number;
  columns: number;
  /** Absent where only the inputs are known. */
  measured?: PackedFloats;
  /** Absent where the call cannot be replayed. */
  replayed?: PackedFloats;
  state: KeptCall['state'];
  error?: number;
  plainError?: number;
  /** Given where a relative error is meaningless, because the true values are near zero. */
  norms?: Record<'replay' | 'error', number>;
}

/** With `--tokens`: the text at each position of one sample. */
export type Tokens = Partial<Record<'queries' | 'keys', string[]>>;

export interface HeadPicture {
  request: HeadRequest;
  gradients: Partial<Record<ResultName, GradientPicture>>;
  replayedBy?: 'engine' | 'reference';
  /** The replay lacks the call's dropout, so its difference from PyTorch means nothing. */
  lacksDropout: boolean;
  /** The call is not the plain attention that the replay computes, as its author may intend. */
  deviates?: boolean;
  tokens?: Tokens;
  /** Why there is no replay, or what to know when reading it. */
  remarks: string[];
}
