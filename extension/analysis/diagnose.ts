import type { Capture } from '../capture/capture';
import type { Forecast } from '../protocol/engine-messages';
import type { Overview } from '../protocol/heatmap';
import type { Report } from '../protocol/report';
import { claimedCandidates } from './claims';
import { climbingCandidates } from './climbing';
import { comparisonCandidates } from './compiled';
import { coverageOf, listSites } from './coverage';
import { judge } from './findings';
import { historiesOf } from './history';
import { overviewOf } from './overview';
import { predict } from './prediction';
import { problemOf } from './problems';
import { redirectionNotes } from './redirected';
import { surveyCapture, type SurveyOptions } from './survey';
import { tilingsOf } from './tiles/candidates';

export async function diagnose(
  capture: Capture,
  options: SurveyOptions & Forecast,
): Promise<{ report: Omit<Report, 'version' | 'engine'>; overview: Overview }> {
  const surveys = await surveyCapture(capture, options);
  const prediction = await predict(capture, options);
  const { tiled, compiled, candidates, notes } = tilingsOf(capture, options.gpu);
  const history = historiesOf(capture);
  const claimed = [
    ...claimedCandidates(capture, surveys, options.gpu),
    ...candidates,
    ...climbingCandidates(capture, history),
    ...comparisonCandidates(capture),
  ];
  const judgement = judge(capture, surveys, prediction.failures, claimed);
  const problem = problemOf(capture, surveys, judgement);
  const verdictWithoutFindings = problem ? 'unchecked' : 'clean';
  return {
    report: {
      verdict: judgement.findings.some(({ severity }) => severity !== 'note')
        ? 'faulty'
        : verdictWithoutFindings,
      capture: capture.path,
      calls: listSites(capture),
      coverage: coverageOf(capture, surveys, judgement, {
        ...prediction,
        notes: [...redirectionNotes(capture, options.gpu), ...prediction.notes, ...notes],
      }),
      findings: judgement.findings,
      problem,
    },
    overview: {
      ...overviewOf(capture, surveys, judgement),
      history,
      gpu: options.gpu,
      tilings: tiled.map(({ subject }) => subject),
      ownKernels: compiled.map(({ own }) => own),
    },
  };
}
