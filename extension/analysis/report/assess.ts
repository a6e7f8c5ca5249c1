/** Replays a capture and runs the rules on it. */
import { type Capture, fatalFailureOf } from '../../capture/capture';
import type { PredictionTarget } from '../../protocol/check-request';
import { historiesOf } from '../read/history';
import { tilingsOf } from '../read/tiles/tilings';
import { type CallCheck, checkCalls, type CheckOptions } from '../replay/check-calls';
import { inspectedCalls, inspectedLayouts } from '../replay/inspected';
import { predict, type Prediction } from '../replay/prediction';
import { RULES } from '../rules';
import type { Context } from '../rules/rule';
import { groupFaults } from './fault-groups';
import { judge, type Judgement } from './findings';
import { redirectionNotes } from './redirected';
import { runRules } from './run-rules';
import { tileNotes } from './tile-notes';

export interface Assessment extends Context {
  checks: CallCheck[];
  prediction: Prediction;
  judgement: Judgement;
  notes: string[];
}

export async function assess(
  capture: Capture,
  options: CheckOptions & PredictionTarget & Pick<Context, 'replayedFile'>,
): Promise<Assessment> {
  const { gpu, replayedFile } = options;
  const checks = await checkCalls(capture, options);
  const prediction = await predict(capture, options);
  const known: Context = {
    capture,
    gpu,
    replayedFile,
    calls: inspectedCalls(capture, checks),
    layouts: inspectedLayouts(capture, checks, gpu),
    faults: [],
    firstNonfinite: [],
    crashes: capture.processes.flatMap((process) => {
      const fatal = fatalFailureOf(process);
      return fatal ? { ...fatal, process } : [];
    }),
    histories: historiesOf(capture),
    predictions: prediction.failures,
    tilings: tilingsOf(capture, gpu),
  };
  const { excused, ...faults } = groupFaults(known, checks);
  const context = { ...known, ...faults };
  const judgement = { ...judge(runRules(RULES, context), capture), excused };
  const notes = [
    ...redirectionNotes(capture, gpu),
    ...prediction.notes,
    ...tileNotes(context.tilings, gpu),
  ];
  return { ...context, checks, prediction, judgement, notes };
}
