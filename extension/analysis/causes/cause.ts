import type { SourceLine } from '../../capture/schema';
import type { Figure, Finding, FindingCode } from '../../protocol/report';
import type { Fault } from '../fault';

/** One site's faults with one cause. */
export interface Case {
  first: Fault;
  /** The non-finite fault, or else the one with the largest error. */
  worst: Fault;
  /** Whether the step before `first` is known to be sound, or there was none. */
  onsetKnown: boolean;
}

export interface Account {
  title: string;
  /** Follows the module's name. */
  message: string;
  fix: string;
  figures: Figure[];
  /** The line to blame, where that is not the attention call's. */
  location?: SourceLine | undefined;
  related?: Finding['related'] | undefined;
  /** The query to look at, where that is not the first fault's row. */
  row?: number | undefined;
}

export interface Cause {
  code: FindingCode;
  explains(fault: Fault): boolean;
  account(of: Case): Account;
}
