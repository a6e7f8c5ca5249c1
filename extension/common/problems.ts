/** The results of work that could not be done. */
import type { RunComparison } from '../protocol/comparison';
import type { Diagnosis } from '../protocol/engine-messages';
import type { Problem, Report } from '../protocol/report';

export function uncheckedReport(problem: Problem, capture: string | null = null): Report {
  return {
    version: 1,
    verdict: 'unchecked',
    engine: { kind: 'none', reason: 'nothing was replayed' },
    capture,
    calls: [],
    coverage: { steps: 0, skippedSteps: 0, stoppedAt: 'failure', sites: [], notes: [] },
    findings: [],
    problem,
  };
}

/** Thrown where a check cannot go on; it becomes the report's `problem`. */
export class CheckProblem extends Error {
  constructor(readonly problem: Problem) {
    super(problem.message);
  }
}

export function usage(message: string, nextStep: string): CheckProblem {
  return new CheckProblem({ code: 'usage', message, nextStep });
}

export function emptyOverview(): Diagnosis['overview'] {
  return { calls: [], layouts: [], tilings: [], ownKernels: [], history: [], siteTensors: [] };
}

export function uncheckedDiagnosis(problem: Problem, capture: string | null = null): Diagnosis {
  return { report: uncheckedReport(problem, capture), overview: emptyOverview() };
}

export function uncomparedRuns(problem: Problem): RunComparison {
  return {
    version: 1,
    verdict: 'unchecked',
    title: 'Could not compare',
    message: `${problem.message} ${problem.nextStep}`,
    runs: [],
    sites: [],
    unmatched: [],
    notes: [],
    problem,
  };
}
