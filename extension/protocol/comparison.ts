/** The report of `attnscope compare`. Its fields are a contract: never rename or remove one. */
import type { COMPARED_TENSORS, RUN_NAMES } from '../model/roles';
import type { PackedFloats } from './heatmap';
import type { Place, Problem } from './report';

/** One value for run A and one for run B. */
export type Both<T> = [T, T];

export type ComparedTensor = (typeof COMPARED_TENSORS)[number];
/** The mask is drawn as one bias, however it was given. */
export type DrawnTensor = ComparedTensor | 'mask';

export interface ComparisonRequest {
  captures: Both<string>;
  /** The folders in which to find the captures' sources again. */
  roots: string[];
}

export interface RunFacts {
  capture: string;
  command: string[];
  torch?: string;
  steps: number;
  calls: number;
  /** Where it failed: an exception, a signal, an exit status, or NaN or Inf. */
  endedBy?: string;
}

/**
 * Where in a call two runs first differ. `arguments`: q, k and v agree, but the mask, scale or
 * dropout does not. `amplified`: the inputs differ only by rounding, and attention amplifies that.
 * `graph`: only one run has a gradient.
 */
export type Stage =
  | 'inputs'
  | 'arguments'
  | 'output'
  | 'grad-output'
  | 'gradients'
  | 'amplified'
  | 'raised'
  | 'graph';

export interface Difference {
  tensor: ComparedTensor;
  kind: 'size' | 'nonfinite' | 'shape';
  /** A difference from `norms` is a lower bound, and has no sample, head or row. */
  from: 'values' | 'norms';
  /** The norm of A - B over the larger of theirs: in the head, and in its worst row. */
  relative?: number;
  inRow?: number;
  /** How much of `relative` rounding could explain. */
  rounding?: number;
  sample?: number;
  head?: number;
  row?: number;
  /** Each run's relative error against a replay of its own inputs. Null for NaN or Inf. */
  errors?: Both<number | null>;
}

export interface FirstDifference {
  stage: Stage;
  /** An index into `sites`. */
  site: number;
  step: number;
  /** The call's number in each run, as in `evidence.call`. */
  calls: Both<number>;
  difference?: Difference;
  /** How the two calls were made differently. */
  changes: string[];
  title: string;
  message: string;
}

export type MatchedBy = 'module-and-line' | 'module' | 'line' | 'shape' | 'order';

export interface SiteName extends Place {
  /** The module, or else what is called. */
  name: string;
  rank?: number;
}

export interface SitePair {
  sides: Both<SiteName>;
  /** The least reliable key by which any of its calls were paired. */
  matchedBy: MatchedBy;
  calls: number;
  /** Calls of which both runs kept the tensors. The others were compared by their norms. */
  byValue: number;
  partsAt?: Pick<FirstDifference, 'step' | 'stage'>;
}

export interface Unmatched extends SiteName {
  run: (typeof RUN_NAMES)[number];
  calls: number;
  reason: string;
}

/** Two calls whose difference can be drawn. */
export interface DrawnPair {
  calls: Both<number>;
  site: number;
  step: number;
  /** Counts all heads of the call, kept or not. */
  headsPerSample: number;
  /** The heads that both runs kept, numbered across all samples. */
  heads: { first: number; count: number };
  tensors: DrawnTensor[];
}

export interface RunComparison {
  version: 1;
  verdict: 'same' | 'different' | 'unchecked';
  title: string;
  message: string;
  /** Empty where a capture could not be read. */
  runs: RunFacts[];
  first?: FirstDifference;
  sites: SitePair[];
  unmatched: Unmatched[];
  notes: string[];
  problem?: Problem;
}

export interface ComparedRuns {
  comparison: RunComparison;
  drawn: DrawnPair[];
}

export interface DifferenceRequest {
  captures: Both<string>;
  calls: Both<number>;
  /** Numbered across all samples. */
  head: number;
  tensor: DrawnTensor;
}

export interface DifferencePicture {
  request: DifferenceRequest;
  rows: number;
  columns: number;
  values: Both<PackedFloats>;
  caption: string;
  remarks: string[];
}

/** A capture in the store. */
export interface StoredRun {
  capture: string;
  command: string[];
  startedMs: number;
}
