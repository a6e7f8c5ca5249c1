/** Why a capture cannot support a clean verdict. */
import type { Capture, Process } from '../capture/capture';
import type { ScriptException } from '../capture/schema';
import { counted } from '../model/format';
import type { Problem } from '../protocol/report';
import { describeOrigin } from './causes/trail';
import { UNREADABLE } from './coverage';
import type { Judgement } from './findings';
import { poisoningOf, stuckSince } from './loss-scale';
import { nameOf } from './places';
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

function runProblem({
  manifest: { exit, command },
  processes,
  sites,
  calls,
}: Capture): Problem | undefined {
  if (processes.some((process) => process.stoppedFor)) return undefined;
  if (!exit) {
    return {
      code: 'cancelled',
      message: 'The run was stopped before it finished.',
      nextStep: 'Check again and let it finish, or lower the number of steps.',
    };
  }
  if (processes.length === 0) {
    return {
      code: 'no-python',
      message: `${command[0]} ran without loading the probe.`,
      nextStep: 'Use Python 3.9 or newer, without -I, -E or -S, and let it inherit PYTHONPATH.',
    };
  }
  const old = processes.find((process) => process.torch?.unsupported);
  if (old?.torch) {
    return {
      code: 'no-torch',
      message: `PyTorch ${old.torch.version} is too old for the probe.`,
      nextStep: 'Use PyTorch 2.5 or newer.',
    };
  }
  if (exit.code === 0) return undefined;
  // A launcher's own exception only repeats that a worker failed.
  const failed = processes.findLast((process) => process.exception);
  if (failed?.exception) return exceptionProblem(failed.exception, failed, sites.length > 0);
  const last = calls.at(-1);
  const inFlight =
    last && !last.tensors.out && !last.raised ? `, inside attention in ${nameOf(last.site)}` : '';
  return {
    code: 'script-failed',
    message: `The script ${exit.signal ? `was ended by ${exit.signal}` : `exited with status ${exit.code ?? 'unknown'}`}${inFlight}.`,
    nextStep:
      exit.signal === 'SIGKILL'
        ? 'It may have run out of memory: try a smaller batch.'
        : "Read the script's output, fix the cause and check again.",
  };
}

function exceptionProblem(
  exception: ScriptException,
  process: Process,
  sawAttention: boolean,
): Problem {
  const { type, message, location, missingModule } = exception;
  const place = location && { file: location.file, line: location.line };
  const python = process.python ?? 'The interpreter';
  if (missingModule === 'torch') {
    return {
      code: 'no-torch',
      message: `${python} has no PyTorch.`,
      nextStep: 'Choose the interpreter that you train with, or install torch in this one.',
    };
  }
  if (['SyntaxError', 'IndentationError', 'TabError'].includes(type)) {
    return {
      code: 'syntax-error',
      message: `The script has a syntax error: ${message}.`,
      nextStep: 'Fix that line and check again.',
      ...place,
    };
  }
  const summary = [type, message.split('\n')[0]].filter(Boolean).join(': ').replace(/[.!]$/, '');
  return {
    code: 'script-failed',
    message: `The script failed ${sawAttention ? `at step ${process.steps}` : 'before any attention call'} with ${summary}.`,
    nextStep: missingModule
      ? `Install ${missingModule} for ${python}, or choose the interpreter that you train with.`
      : "Fix that error and check again; the traceback is in the script's output.",
    ...place,
  };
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
    if (processes.some(({ kernels }) => kernels.some(({ flex }) => flex))) {
      return notCompared(
        'flex_attention ran inside a compiled model, where its tiles are seen but not its numbers.',
        'To compare those, check again with TORCH_COMPILE_DISABLE=1.',
      );
    }
    return {
      code: 'no-attention',
      message: 'The script ran, but no attention was seen.',
      nextStep: processes.some((process) => process.compiledAs)
        ? 'Attention inside torch.compile is not seen: check again without it, or with TORCH_COMPILE_DISABLE=1.'
        : 'Check the script that runs the model. Hand-written attention is seen if its scores are a matrix product, and its output a product or a weighted sum.',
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
