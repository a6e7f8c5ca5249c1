/** The report of `attnscope compare`. Its fields are a contract: never rename or remove one. */
import type { COMPARED_TENSORS, RUN_NAMES } from '../model/roles';
import type { CheckRequest } from './check-request';
import type { PackedFloats } from './heatmap';
import type { Place, Problem } from './report';

/** One value for run A and one for run B. */
export type Both<T> = [T, T];

export type ComparedTensor = (typeof COMPARED_TENSORS)[number];
/** The mask is drawn as one bias, however it was given. */
export type DrawnTensor = ComparedTensor | 'mask';

export type ScriptToCompare = Pick<
  CheckRequest,
  'target' | 'cwd' | 'env' | 'steps' | 'cpu' | 'budget' | 'write' | 'destination'
>;

export interface ComparisonRequest {
  /** Each a capture's folder, or a script to run. A single run has both models. */
  runs: (string | ScriptToCompare)[];
  /** The folders in which to find the captures' sources again. */
  roots: string[];
  /** In a single run: the line that compares the two models, and whether to exchange them. */
  line?: Place;
  swap?: boolean;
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
 * `graph`: only one run has a gradient. `model-output` and `loss`: every call until then agrees.
 */
export type Stage =
  | 'inputs'
  | 'arguments'
  | 'output'
  | 'grad-output'
  | 'gradients'
  | 'amplified'
  | 'raised'
  | 'graph'
  | 'model-output'
  | 'loss';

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

export type CauseCode =
  | 'scale'
  | 'soft-cap'
  | 'mask'
  | 'bias'
  | 'head-grouping'
  | 'head-layout'
  | 'qk-norm'
  | 'rotary-missing'
  | 'rotary-pairing'
  | 'rotary-direction'
  | 'rotary-frequencies'
  | 'position-offset'
  | 'precision';

export interface CodeLine extends Place {
  text: string;
  module?: string;
}

/** Its place is in B. */
export interface Cause extends CodeLine {
  code: CauseCode;
  message: string;
  /** The call agrees once this is undone, together with its other causes. */
  verified: boolean;
  /** The error of the call's output, as it is and with its causes undone. */
  before?: number;
  after?: number;
  /** Where the line is in a library. The cause's own place is then the user's call. */
  library?: CodeLine;
  /** The line of A that does the same job. */
  reference?: CodeLine;
}

/** Where each model first computes something that the other does not. */
export interface FirstModule {
  message: string;
  sides: Both<CodeLine | null>;
}

/** What B's second run showed, in which it was given A's attention outputs. */
export interface Afterwards {
  message: string;
  /** Absent if they could not be compared. */
  outputsAgree?: boolean;
  module?: FirstModule;
}

export interface FirstDifference {
  stage: Stage;
  /** An index into `sites`. If no call differs, it is the last one before the difference. */
  site: number;
  step: number;
  /** The call's number in each run, as in `evidence.call`. */
  calls: Both<number>;
  difference?: Difference;
  /** How the two calls were made differently. */
  changes: string[];
  title: string;
  message: string;
  /** Null if no known cause fits. */
  cause: Cause | null;
  /** In the same call, and then in later ones. */
  otherCauses: Cause[];
  module?: FirstModule;
  afterwards?: Afterwards;
}

/** A difference in what the two models were given. */
export interface GivenDifference {
  kind: 'weights' | 'inputs';
  message: string;
  /** A's and B's name for each, of the first few. */
  names: Both<string>[];
}

export interface ComparedOutput {
  kind: 'output' | 'loss';
  names: Both<string>;
  /** For an output, this is estimated from a few sums of its values. */
  relative: number;
  values?: Both<number>;
  agrees: boolean;
}

/** The relative errors of one call of the first forward passes, over all its heads. */
export interface LayerErrors extends Partial<Record<'q' | 'k' | 'v' | 'out', number>> {
  site: number;
  calls: Both<number>;
}

/** One tensor's relative error, along each of its axes. */
export interface ErrorPattern extends Record<'byHead' | 'byPosition' | 'byDimension', number[]> {
  tensor: ComparedTensor;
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
  given?: GivenDifference[];
  first?: FirstDifference;
  outputs?: ComparedOutput[];
  layers?: LayerErrors[];
  sites: SitePair[];
  unmatched: Unmatched[];
  notes: string[];
  problem?: Problem;
}

export interface ComparedRuns {
  comparison: RunComparison;
  drawn: DrawnPair[];
  /** For each of q, k, v and the output that differs in the first call that does. */
  patterns: ErrorPattern[];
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
