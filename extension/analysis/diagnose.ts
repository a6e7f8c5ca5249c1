import type { Capture } from '../capture/capture';
import type { PredictionTarget } from '../protocol/check-request';
import type { Overview } from '../protocol/heatmap';
import type { Report } from '../protocol/report';
import { overviewOf } from './pictures/overview';
import { headSummaryOf } from './read/head-health';
import type { CheckOptions } from './replay/check-calls';
import { assess, type Assessment } from './report/assess';
import { coverageOf, listSites } from './report/coverage';
import { problemOf } from './report/problems';

export interface Conclusion {
  report: Omit<Report, 'version' | 'engine'>;
  overview: Overview;
}

export async function diagnose(
  capture: Capture,
  options: CheckOptions & PredictionTarget,
): Promise<Conclusion> {
  return conclude(await assess(capture, options));
}

export function conclude(assessment: Assessment): Conclusion {
  const { capture, checks, judgement, tilings, histories, gpu, replayedFile } = assessment;
  const coverage = coverageOf(assessment);
  const problem = problemOf(assessment, coverage);
  const verdictWithoutFindings = problem ? 'unchecked' : 'clean';
  return {
    report: {
      verdict: judgement.findings.some(({ severity }) => severity !== 'note')
        ? 'faulty'
        : verdictWithoutFindings,
      capture: replayedFile ? null : capture.path,
      calls: listSites(capture),
      coverage,
      findings: judgement.findings,
      problem,
      heads: headSummaryOf(capture, judgement.findings.at(0)?.evidence.rank),
    },
    overview: {
      ...overviewOf(capture, checks, judgement),
      history: replayedFile ? [] : histories,
      gpu,
      tilings: tilings.tiled.map(({ subject }) => subject),
      ownKernels: tilings.compiled.map(({ own }) => own),
    },
  };
}
