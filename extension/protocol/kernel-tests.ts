/** `attnscope test`: the request, its part of the report, and what the pass and fail map shows. */
import type { Axes, KernelInput, Parameter } from '../model/kernel-input';

export type ResultName = 'out' | 'dq' | 'dk' | 'dv' | 'dbias';

export interface KernelTestRequest {
  python: string;
  file: string;
  /** A function, class or variable of that file, such as `Attention` or `Layer.attend`. */
  name: string;
  cwd: string;
  env?: Record<string, string | null>;
  seconds: number;
  /** The search ends after this many, if the time has not ended it. */
  inputs?: number;
  seed: number;
  /** Tried before any other, such as those that failed last time. */
  first?: KernelInput[];
  /** The folder in which the inputs' tensors go. */
  store: string;
  /** Keep those tensors for pictures. */
  keepsTensors?: boolean;
}

/** A finding's `evidence` has these fields. */
export interface KernelEvidence {
  /** The failing input that no step made smaller, with the Python that builds it and calls. */
  smallest: KernelInput & { description: string; code: string };
  /** The rule that separates failing inputs from passing ones. */
  when: string;
  /** The results that are wrong. */
  tensors: ResultName[];
  cause:
    | 'values'
    | 'shape'
    | 'out-of-bounds'
    | 'unwritten'
    | 'overwritten'
    | 'varies'
    | 'raised'
    | 'crash'
    | 'hang';
  /** The largest relative error of a whole result in the smallest input, if it is finite. */
  error?: number;
  /** The parameters that the rule reads. */
  parameters: Parameter[];
}

export interface Refusal {
  file?: string;
  line?: number;
  when: string;
  phase: 'forward' | 'backward';
  message: string;
  count: number;
}

export interface KernelReport {
  file: string;
  line: number;
  name: string;
  device: string;
  /** It ran in Triton's interpreter. */
  isInterpreted: boolean;
  seed: number;
  seconds: number;
  /** The median time of an input that is not the kernel's own. */
  overheadMs: number;
  /** How it is called and what it computes, from its signature, its comment and experiments. */
  found: string[];
  /** What the inputs that passed had. */
  covered: string[];
  /** What was not tested, and why. */
  untested: string[];
  /** Limits of a clean verdict that belong in its first line. */
  caveats: string[];
  refusals: Refusal[];
  largestError: number;
}

export interface SweptInput {
  input: KernelInput;
  state: 'passed' | 'failed' | 'refused';
  /** What happened, as a sentence. */
  outcome: string;
  /** By result, runs of wrong rows as [first, last]. */
  wrongRows?: Partial<Record<ResultName, [number, number][]>>;
}

/** An input's index is its `call` in the heatmap. */
export interface Sweep extends Axes {
  inputs: SweptInput[];
  base: KernelInput;
  /** The settings of each autotune configuration, in words. */
  configurations: string[];
  /** Tile sizes that the kernel's constants suggest. */
  tiles: number[];
}
