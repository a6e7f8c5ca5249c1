/** The report. Its fields are a contract: add to them, never rename or remove. */
import type { Backend } from '../model/backend-choice';
import type { KernelId } from '../model/backends/types';
import type { FindingCode } from '../model/finding-codes';
import type { LeakKind, Property } from '../model/properties';
import type { Spot } from '../model/roles';
import type { Direction } from '../model/tiles/types';
import type { Edit } from './edits';
import type { KernelEvidence, KernelReport } from './kernel-tests';
import type { LayoutFocus } from './layouts';
import type { Trial } from './trial';

export type { FindingCode, Spot };

export type Severity = 'error' | 'warning' | 'note';

export interface Place {
  file: string;
  line: number;
}

export interface Figure {
  label: string;
  /** A string for what JSON has no number for: "NaN", "Inf", or strides. */
  value: number | string;
  /**
   * `measured` in the user's process, `replayed` from its tensors, `derived` from those, or
   * `predicted` by a model of a backend that did not run.
   */
  basis: 'measured' | 'replayed' | 'derived' | 'predicted';
}

/** `Spot` is absent for a fault of the whole call, such as an exception. */
export interface Evidence extends Partial<Spot>, Partial<KernelEvidence> {
  /** The call that shows the fault best, as the heatmap numbers them. */
  call?: number;
  /** Among several ranks, the one where it began. */
  rank?: number;
  /** Ranks that only got its NaN or Inf from another. */
  receivedBy?: number[];
  step: number;
  module: string | null;
  figures: Figure[];
  /** For a fault of layout: the view and the tensors that show it. */
  layout?: LayoutFocus;
  /** For a fault of tiles: the call or kernel that shows it. */
  tiles?: TileFocus;
  /** The entry of `coverage.experiments` that failed. */
  property?: Property;
  /** For `leak`. */
  kind?: LeakKind;
  reach?: Reach;
  /** Other modules with the same fault on the same line. */
  alsoIn?: string[];
  /** In a test suite: the test that shows it, and the others with the same fault on that line. */
  test?: string;
  alsoInTests?: string[];
}

/** Which inputs of a model reach which predictions: positions of `sample` or, without it, samples. */
export interface Reach {
  sample?: number | undefined;
  inputs: number[];
  outputs: number[];
  /** By output and input: how far the output moves when that input alone changes. */
  changes: number[][];
  forbidden: boolean[][];
  /** The largest change that counts as none. */
  limit: number;
  /** Where the change first reaches a token that it must not. */
  layer?: (Partial<Place> & { module: string; operation: string }) | undefined;
}

/** One property of one model. */
export interface ExperimentCoverage {
  model: string;
  property: Property;
  outcome: 'held' | 'failed' | 'untested';
  change?: number | undefined;
  limit?: number | undefined;
  /** How far it was tested, or why it was not. */
  reason?: string | undefined;
  /** It was untested although the script gave a reason to test it. */
  isGap?: boolean;
}

/** Attention layers that are called in the same way. */
export interface LayerKind {
  sites: number[];
  /** Such as "layers.{0-11}.attn". */
  name: string;
  /** Such as "causal" and "4 heads". */
  traits: string[];
}

/** The failing measurement, taken without a change and with it. */
export interface Proof {
  change: string;
  measure: string;
  before: string;
  after: string;
}

export interface Finding extends Place {
  code: FindingCode;
  severity: Severity;
  /** Short enough for a code lens. */
  title: string;
  message: string;
  evidence: Evidence;
  related: (Place & { message: string })[];
  /** `proof` is present exactly if the fix is `verified`. An `edit` may be there either way. */
  fix: { summary: string; verified: boolean; proof?: Proof; edit?: Edit; trial?: Trial };
  /** The code's page, from the root of the package. */
  docs: string;
  /** Present where the fault did not happen in the run, but would with this backend. */
  predicted?: { backend: KernelId | 'flex' | 'triton'; gpu?: string };
}

export interface CallSite extends Place {
  site: number;
  module: string | null;
  /** The function or kernel that it calls. */
  name: string;
  rank?: number;
  test?: string;
  count: number;
  dtype?: string;
  shape?: number[];
  backend?: string;
}

export interface SiteCoverage {
  site: number;
  compared: 'gradients' | 'output' | 'nothing';
  callsCompared: number;
  headsCompared: number;
  /** The number of heads in the compared calls, including heads that were not kept. */
  headsSeen?: number;
  /** Distinct shapes of q and lengths of k, among the calls that were recorded. */
  shapes?: { compared: number; seen: number };
  /**
   * The largest norm of a head's error over the norm of its true result. Where a gradient is
   * negligible and smaller than its rounding, that of the head's gradients together.
   */
  largestError?: number;
  /** The backends whose rounding was modelled for a prediction. */
  predictedFor?: Backend[];
  /** Some of its calls could not be read. */
  hasUnreadCalls?: boolean;
  /** What was left out, and why. */
  skipped: string[];
}

export interface Coverage {
  steps: number;
  skippedSteps: number;
  /** `halted` is a watch that the user ended, and `running` one that goes on. */
  stoppedAt: 'end' | 'steps' | 'nonfinite' | 'failure' | 'halted' | 'running';
  /** Most steps were only watched for NaN, Inf and growing scores. */
  watched?: boolean;
  ranks?: number[];
  /** The job's other ranks, of which the capture has nothing. */
  unrecordedRanks?: number[];
  /** How many tests of a suite called attention. */
  tests?: number;
  /** The probe's features that this PyTorch lacks a private name for. A note says which name. */
  turnedOff?: string[];
  /** What `--cpu` changed. */
  redirected?: string[];
  /** With torch.compile: its own code ran, or eager stand-ins did, or both, and were `compared`. */
  compiled?: 'compiled' | 'stand-ins' | 'compared';
  sites: SiteCoverage[];
  /** Absent for `watch`, which makes none. */
  experiments?: ExperimentCoverage[];
  layers?: LayerKind[];
  /** Gradients outside attention held NaN or Inf. A finding says where. */
  nonfiniteElsewhere?: boolean;
  /** A prediction was asked for, and could not be made for every call. `skipped` says why. */
  predictionIncomplete?: boolean;
  /** From `test` alone: how many inputs. */
  passed?: number;
  failed?: number;
  refused?: number;
  notes: string[];
}

export type ProblemCode =
  | 'usage'
  | 'untrusted'
  | 'no-python'
  | 'no-torch'
  | 'no-cuda'
  | 'no-script'
  | 'syntax-error'
  | 'script-failed'
  | 'no-attention'
  | 'not-compared'
  | 'probe-failed'
  | 'bad-capture'
  | 'bad-tensors'
  | 'not-reproducible'
  | 'not-callable'
  | 'not-attention'
  | 'engine-stopped'
  | 'cancelled';

/** Why a check could not be made or finished. */
export interface Problem extends Partial<Place> {
  code: ProblemCode;
  message: string;
  nextStep: string;
  /** For `script-failed`: what the script seems to lack, to get as far as its first attention call. */
  needs?: 'arguments' | 'folder';
}

export type EngineInfo =
  | { kind: 'dawn'; adapter: string; headsOnGpu?: number; incidents?: string[] }
  | { kind: 'cpu'; reason: string };

export interface ReplaySummary {
  file: string;
  /** A description of the call. */
  description: string;
  largestScore: number | string;
  /** Queries with every key masked, outright or by a finite fill. */
  emptyRows: number;
  /** By the name that it is saved under, each result's norm. */
  norms: Record<string, number | string>;
  saved?: string;
}

/** What a check kept the script from doing. The lists are cut at 200. */
export interface SetAside {
  /** Holds each written file under its whole path. */
  folder: string;
  written: string[];
  writtenCount: number;
  /** Real files and folders that the script removed or renamed, and that are still there. */
  removed: string[];
  removedCount: number;
  /** W&B runs that were not started, and pushes that were not made. */
  withheld: string[];
  /** Programs and native calls that failed, perhaps because a write was refused. */
  refused: string[];
  /** Commands that ran without write protection. */
  unprotected: string[];
  /** The command, where it is a shell or another program whose own writes are refused. */
  wrapper?: string;
  /** The system refused the writes that Python does not see. */
  enforced: boolean;
}

export interface HeadLevel {
  step: number;
  /** The head's largest. */
  score: number;
  entropy?: number | undefined;
}

export interface MovedHead {
  site: number;
  head: number;
  /** The readings between which it moved, and its last. */
  before: HeadLevel;
  after: HeadLevel;
  latest: HeadLevel;
  /** How many other heads moved between the same steps, how many later, and from which step. */
  movedWithIt: number;
  followed: number;
  followedFrom?: number | undefined;
}

/** Measurements, and no fault by themselves. */
export interface HeadSummary {
  /** At the latest reading: the head with the largest score, and the median head's. */
  largest: HeadLevel & { site: number; head: number };
  medianScore: number;
  movedFirst?: MovedHead;
}

export interface Report {
  version: 1;
  verdict: 'clean' | 'faulty' | 'unchecked';
  engine: EngineInfo | { kind: 'none'; reason: string };
  capture: string | null;
  calls: CallSite[];
  coverage: Coverage;
  findings: Finding[];
  problem?: Problem;
  heads?: HeadSummary;
  /** Absent where the script changed nothing, or was allowed to. */
  setAside?: SetAside;
  /** From `replay` alone: one warm forward and backward of every head, read-back included. */
  replayMs?: number;
  /** Only from `attnscope replay`. */
  replayed?: ReplaySummary;
  /** Only from `attnscope test`. */
  kernel?: KernelReport;
}

/** The kernel to open for a finding: an index into the overview's `tilings` or `ownKernels`. */
export type TileFocus = { subject: number; direction: Direction } | { ownKernel: number };
