/** A run of the script with a finding's edit made in a copy. Part of the report's contract. */

export interface TrialFinding {
  code: string;
  severity: string;
  title: string;
  /** A line of the edited file is numbered as in the copy. */
  file: string;
  line: number;
}

export interface Trial {
  /**
   * `passed`: what failed was measured again and holds, and there is no new fault. `failed`: the
   * finding is still there. `new-findings`: it is not, but another is new. `unproven`: see `reason`.
   */
  outcome: 'passed' | 'failed' | 'new-findings' | 'unproven';
  /** Why the trial shows nothing. It follows "because". */
  reason?: string;
  /** Absent where no edit could be made. `diff` is in the unified format. */
  edit?: { title: string; file: string; diff: string };
  /** The figure that failed, where both runs have it. */
  figure?: { label: string; before: string; after: string };
  /** The finding as the trial reported it, if it did. */
  remaining?: TrialFinding;
  newFindings: TrialFinding[];
  /** The trial's own capture. */
  capture: string | null;
}
