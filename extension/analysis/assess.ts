/** Everything that is learnt of a capture, before it is put into a report. */
import type { Capture } from '../capture/capture';
import type { Forecast } from '../protocol/engine-messages';
import { RUN_INSPECTIONS } from './causes';
import type { Run } from './causes/cause';
import { claimedCandidates } from './claims';
import { judge, type Judgement } from './findings';
import { historiesOf } from './history';
import { predict, type Prediction } from './prediction';
import { redirectionNotes } from './redirected';
import { type CallSurvey, surveyCapture, type SurveyOptions } from './survey';
import { type Tilings, tilingsOf } from './tiles/candidates';

export interface Assessment extends Run, Pick<Forecast, 'gpu'> {
  surveys: CallSurvey[];
  prediction: Prediction;
  tilings: Tilings;
  judgement: Judgement;
  notes: string[];
  /** A file of tensors is not. It has no results, so none can have been left uncompared. */
  isOfRun: boolean;
}

export async function assess(
  capture: Capture,
  options: SurveyOptions & Forecast,
): Promise<Assessment> {
  const { gpu } = options;
  const surveys = await surveyCapture(capture, options);
  const prediction = await predict(capture, options);
  const tilings = tilingsOf(capture, gpu);
  const run = { capture, histories: historiesOf(capture) };
  const judgement = judge(capture, surveys, prediction.failures, [
    ...claimedCandidates(capture, surveys, gpu),
    ...tilings.candidates,
    ...RUN_INSPECTIONS.flatMap((inspect) => inspect(run)),
  ]);
  const notes = [...redirectionNotes(capture, gpu), ...prediction.notes, ...tilings.notes];
  return { ...run, gpu, surveys, prediction, tilings, judgement, notes, isOfRun: true };
}
