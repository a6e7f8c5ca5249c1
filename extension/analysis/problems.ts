/** Why a capture cannot support a clean verdict. */
import type { Capture } from '../capture/capture';
import { counted } from '../model/format';
import type { Problem } from '../protocol/report';
import { describeOrigin } from './causes/trail';
import { UNREADABLE } from './coverage';
import { exceptionProblem, runProblem } from './ending';
import type { Judgement } from './findings';
import { poisoningOf, stuckSince } from './loss-scale';
import type { CallSurvey } from './survey';

export function problemOf(
  capture: Capture,
  surveys: CallSurvey[],
  { findings, explainsCrash }: Judgement,
): Problem | undefined {
  const foundFault = findings.some(({ predicted, severity }) => !predicted && severity !== 'note');
  return (
    (explainsCrash ? undefined : runProblem(capture)) ??
    probeProblem(capture) ??
    (foundFault ? undefined : coverageProblem(capture, surveys))
  );
}

function probeProblem({ processes, path }: Capture): Problem | undefined {
  const trace = processes.flatMap((process) => process.probeErrors).at(0);
  if (trace === undefined) return undefined;
  return {
    code: 'probe-failed',
    message: `The probe could not record everything: ${trace.trim().split('\n').at(-1)?.replace(/\.$/, '') ?? ''}.`,
    nextStep: `Unless the disk is full, please report this with the probe-error event in ${path}.`,
  };
}

function coverageProblem(
  { calls, sites, processes }: Capture,
  surveys: CallSurvey[],
): Problem | undefined {
  const notCompared = (message: string, nextStep: string): Problem => ({
    code: 'not-compared',
    message,
    nextStep,
  });
  if (!calls.some((call) => call.tensors.out)) {
    const unreadable = sites.find((site) => site.unreadable)?.unreadable;
    if (unreadable) {
      return notCompared(
        `Attention was called, but ${UNREADABLE[unreadable]}.`,
        ['nested', 'tensor-type', 'empty'].includes(unreadable)
          ? 'Check a run on ordinary, padded tensors.'
          : 'Check a run in one process, with that feature off.',
      );
    }
    if (processes.some(({ compiledAs }) => compiledAs === 'compiled')) {
      return notCompared(
        'No attention was seen outside torch.compile, and no fused attention kernel inside it.',
        'With --compile eager, eager stand-ins run in place of the compiled code, and all their attention is seen.',
      );
    }
    return {
      code: 'no-attention',
      message: 'The script ran, but no attention was seen.',
      nextStep:
        'Check the script that runs the model. Hand-written attention is seen if its scores are a matrix product, and its output a product or a weighted sum.',
    };
  }
  const caught = processes.find(({ backwardException, steps }) => backwardException && steps === 0);
  if (caught?.backwardException) {
    return {
      ...exceptionProblem(caught.backwardException, caught, true),
      nextStep: 'The script caught that error, and never finished a step. Fix it and check again.',
    };
  }
  for (const process of processes) {
    const [since, origin] = [stuckSince(process), poisoningOf(process)];
    if (since === undefined) continue;
    return {
      ...notCompared(
        `Every step from step ${since} on was skipped for its non-finite gradients, so the model stopped learning.${origin ? ` ${describeOrigin(origin)}` : ''}`,
        'Fix the source of those gradients, which a smaller scale does not cure, and check again.',
      ),
      ...(origin?.location && { file: origin.location.file, line: origin.location.line }),
    };
  }
  const trained = processes.find(({ steps, skippedSteps }) => steps > 0 && steps === skippedSteps);
  if (trained) {
    return notCompared(
      `Loss scaling skipped all ${counted(trained.steps, 'step')}.`,
      "Check more steps, or lower the GradScaler's init_scale.",
    );
  }
  if (surveys.some(({ unsettled, fault }) => unsettled > 0 && !fault)) {
    return notCompared(
      'Some heads differ from the float32 replay, but are too long to settle in float64.',
      'Check again with shorter sequences.',
    );
  }
  if (surveys.length === 0) {
    return notCompared(
      "No call's tensors fitted the capture's budget.",
      'Check again with a smaller batch.',
    );
  }
  return undefined;
}
