/** The report of `attnscope explain`. Its fields are a contract: never rename or remove one. */
import type { Gpu } from '../model/gpus';
import type { Direction } from '../model/tiles/types';
import type { BackendQuestion, LayoutFocus, TracedPacking, TracedTensor } from './layouts';
import type { Figure, Finding } from './report';
import type { TileSubject } from './tiles';

export interface LoggedError {
  /** The text that matched a known error. */
  text: string;
  /** The first line of the log that has it, counted from 1. */
  logLine: number;
  /** Empty where the log names none. */
  ranks: number[];
  /** The file that the traceback starts from. */
  script?: string;
  /** Why the cause is uncertain. Absent if it is certain. */
  doubt?: string;
  /** What a check of the script would add. */
  check?: string;
}

export interface ErrorFinding extends Omit<Finding, 'evidence' | 'predicted'> {
  /** An index into `errors`. */
  error: number;
  /** False if this is one of several possible causes. */
  certain: boolean;
  evidence: { figures: Figure[] };
}

export interface ExplanationProblem {
  code: 'usage' | 'bad-log' | 'not-recognised' | 'not-attention';
  message: string;
  nextStep: string;
}

export interface ExplanationReport {
  version: 1;
  /** A log cannot show that a run is clean. */
  verdict: 'faulty' | 'unchecked';
  errors: LoggedError[];
  findings: ErrorFinding[];
  notes: string[];
  problem?: ExplanationProblem;
}

export type ErrorView = {
  /** What comes from the log, and what is assumed. */
  remark: string;
} & (
  | { kind: 'strides'; tensors: TracedTensor[]; focus: LayoutFocus }
  | { kind: 'nested'; packings: TracedPacking[] }
  | { kind: 'backends'; question: BackendQuestion; gpu?: Gpu }
  | { kind: 'tiles'; subject: TileSubject; direction: Direction }
  /** For a kernel whose tiles are unknown. */
  | { kind: 'overflow'; bytes: number; limit: number }
);

export interface Explanation {
  report: ExplanationReport;
  /** For each of the report's errors. */
  views: ErrorView[][];
}
