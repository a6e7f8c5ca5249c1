import type { Call, CallLayout, Capture, Failure, Site, TensorSource } from '../../capture/capture';
import type { SourceLine } from '../../capture/schema';
import type { Gpu } from '../../model/gpus';
import type { Edit } from '../../protocol/edits';
import type { StepPoint } from '../../protocol/heatmap';
import type { LayoutFocus } from '../../protocol/layouts';
import type { Figure, Finding, FindingCode, Proof, Severity, Spot } from '../../protocol/report';
import type { CallMask } from '../read/masks/call-mask';
import type { CallCheck } from '../replay/check-calls';
import type { Fault } from '../replay/fault';
import type { Candidate } from './candidate';

export interface Account {
  title: string;
  /** Follows the module's name. */
  message: string;
  fix: string;
  /** The fix, or part of it, as a change that an editor can make. */
  edit?: Edit | undefined;
  figures: Figure[];
  /** The line to blame, where that is not the attention call's. */
  location?: SourceLine | undefined;
  related?: Finding['related'] | undefined;
  /** Where to look, if not at the first fault. */
  spot?: Partial<Spot> | undefined;
}

/** One site's faults with one cause. */
export interface Case {
  first: Fault;
  /** The non-finite fault, or else the one with the largest error. */
  worst: Fault;
  /** Whether the step before `first` is known to be sound, or there was none. */
  onsetKnown: boolean;
}

/** What further replays add to an account. */
export interface Insight {
  sentences?: string[];
  fix?: string | undefined;
  edit?: Edit | undefined;
  proof?: Proof | undefined;
}

/** Explains numbers that were seen to be wrong. */
export interface Cause {
  code: FindingCode;
  explains(fault: Fault): boolean;
  account(of: Case): Account;
  /** Costly, so it is asked once per finding. `onLine` is every call that its line made. */
  investigate?(of: Case, source: TensorSource, onLine: Call[]): Insight;
}

/** A fault that shows in how a call was made, or in its exception, rather than in its numbers. */
export interface Claim extends Account {
  code: FindingCode;
  severity: Severity;
  /** Codes that, at the same site, are this fault's consequences. */
  causes?: FindingCode[];
  /** A further line on which a comment silences it: where the kernel is defined. */
  definition?: SourceLine | undefined;
  /** It accounts for the exception that ended the script. */
  isCrash?: boolean;
  predicted?: Finding['predicted'];
  prove?: () => Proof | undefined;
  /** For an `edit` that is costly to vouch for, since this is asked once per finding. */
  findEdit?: (() => Edit | undefined) | undefined;
}

/** A kept call under inspection. */
export interface Subject {
  call: Call;
  check: CallCheck;
  source: TensorSource;
  mask: CallMask;
  /** Every kept call of its process, itself included. */
  all: Subject[];
  /** Those of them that are in its step. */
  inStep: Subject[];
  /** Every call of its process, kept or not. */
  calls: Call[];
  /** Those of them that share its site and step. */
  siblings: Call[];
}

/** A call's layout under inspection. Its values may not have been kept. */
export interface LayoutSubject {
  layout: CallLayout;
  call: Call | undefined;
  check: CallCheck | undefined;
  source: TensorSource;
  /** The exception that ended the script, if it is this call's. */
  failure: Failure | undefined;
  /** Every call at its site. */
  siblings: Call[];
  /** The one to predict for. */
  gpu: Gpu | undefined;
}

/** What memory that was misread, or never written, can look like. */
export const EFFECTS_OF_MISREAD_MEMORY: FindingCode[] = [
  'wrong-output',
  'wrong-gradient',
  'masked-row',
  'logit-range',
  'half-overflow',
];

export interface LayoutClaim extends Claim {
  shows: Omit<LayoutFocus, 'id'>;
}

/** The whole of a run, for a fault that no one call shows. */
export interface Run {
  capture: Capture;
  /** By site. */
  histories: StepPoint[][];
}

export type RunInspection = (run: Run) => Candidate[];
export type SiteInspection = (site: Site) => Claim | undefined;
export type LayoutInspection = (subject: LayoutSubject) => LayoutClaim | undefined;
export type Inspection = (subject: Subject) => Claim | undefined;
export type Autopsy = (failure: Failure) => Claim | undefined;
