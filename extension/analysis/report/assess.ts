/** Everything that is learnt of a capture, before it is put into a report. */
import type { Capture } from '../../capture/capture';
import type { Forecast } from '../../protocol/engine-messages';
import { historiesOf } from '../read/history';
import { type CallCheck, checkCalls, type CheckOptions } from '../replay/check-calls';
import { predict, type Prediction } from '../replay/prediction';
import { RUN_INSPECTIONS } from '../rules';
import type { Run } from '../rules/cause';
import { type Tilings, tilingsOf } from '../rules/shared-memory/candidates';
import { claimedCandidates } from './claims';
import { judge, type Judgement } from './findings';
import { redirectionNotes } from './redirected';

export interface Assessment extends Run, Pick<Forecast, 'gpu'> {
  checks: CallCheck[];
  prediction: Prediction;
  tilings: Tilings;
  judgement: Judgement;
  notes: string[];
  /** A file of tensors is not. It has no results, so none can have been left uncompared. */
  isOfRun: boolean;
}

export async function assess(
  capture: Capture,
  options: CheckOptions & Forecast,
): Promise<Assessment> {
  const { gpu } = options;
  const checks = await checkCalls(capture, options);
  const prediction = await predict(capture, options);
  const tilings = tilingsOf(capture, gpu);
  const run = { capture, histories: historiesOf(capture) };
  const judgement = judge(capture, checks, prediction.failures, [
    ...claimedCandidates(capture, checks, gpu),
    ...tilings.candidates,
    ...RUN_INSPECTIONS.flatMap((inspect) => inspect(run)),
  ]);
  const notes = [...redirectionNotes(capture, gpu), ...prediction.notes, ...tilings.notes];
  return { ...run, gpu, checks, prediction, tilings, judgement, notes, isOfRun: true };
}
