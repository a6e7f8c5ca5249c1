/** `attnscope explain`. The report's fields are a contract, like those of a check's. */
import type { Gpu } from '../model/gpus';
import type { Direction } from '../model/tiles/types';
import type { BackendQuestion, LayoutFocus, TracedPacking, TracedTensor } from './layouts';
import type { Figure, Finding } from './report';
import type { TileSubject } from './tiles';

export interface LoggedError {
  /** The words by which it was recognised. */
  text: string;
  /** Where they first stand, counted from 1. */
  logLine: number;
  /** Empty where the log names none. */
  ranks: number[];
  /** The file that the traceback starts from. */
  script?: string;
  /** Present where the text does not settle the cause: why not. */
  doubt?: string;
  /** What a check of the script would add. */
  check?: string;
}

export interface ErrorFinding extends Omit<Finding, 'evidence' | 'predicted'> {
  /** An index into `errors`. */
  error: number;
  /** False for one of the causes that the text allows. */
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
  /** Of a kernel whose tiles are not known. */
  | { kind: 'overflow'; bytes: number; limit: number }
);

export interface Explanation {
  report: ExplanationReport;
  /** For each of the report's errors. */
  views: ErrorView[][];
}
