import type { Capture } from '../capture/capture';
import type { Forecast } from '../protocol/engine-messages';
import type { Overview } from '../protocol/heatmap';
import type { Report } from '../protocol/report';
import { coverageOf, listSites } from './coverage';
import { judge } from './findings';
import { overviewOf } from './overview';
import { predict } from './prediction';
import { problemOf } from './problems';
import { surveyCapture, type SurveyOptions } from './survey';

export async function diagnose(
  capture: Capture,
  options: SurveyOptions & Forecast,
): Promise<{ report: Omit<Report, 'version' | 'engine'>; overview: Overview }> {
  const surveys = await surveyCapture(capture, options);
  const prediction = await predict(capture, options);
  const judgement = judge(capture, surveys, prediction.failures, options.gpu);
  const problem = problemOf(capture, surveys, judgement);
  const verdictWithoutFindings = problem ? 'unchecked' : 'clean';
  return {
    report: {
      verdict: judgement.findings.some(({ severity }) => severity !== 'note')
        ? 'faulty'
        : verdictWithoutFindings,
      capture: capture.path,
      calls: listSites(capture),
      coverage: coverageOf(capture, surveys, judgement, prediction),
      findings: judgement.findings,
      problem,
    },
    overview: { ...overviewOf(capture, surveys, judgement), gpu: options.gpu },
  };
}
