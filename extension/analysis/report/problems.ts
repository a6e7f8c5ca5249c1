/** Why a capture cannot support a clean verdict. */
import type { Capture } from '../../capture/capture';
import { isCell } from '../../model/cells';
import { counted } from '../../model/format';
import type { Coverage, ExperimentCoverage, Problem } from '../../protocol/report';
import { describeStuck, stuckSince } from '../read/loss-scale';
import { nameOf } from '../read/places';
import type { CallCheck } from '../replay/check-calls';
import type { Assessment } from './assess';
import { WITHOUT_COMPILED_CODE } from './compiled';
import { isHalted, runProblem } from './ending';
import { exceptionProblem } from './exception-problem';
import { launchNeedOf } from './launch-needs';
import { missingNamesProblem } from './missing-names';
import { UNREADABLE, whyUnread } from './unreadable';

export function problemOf(assessment: Assessment, coverage: Coverage): Problem | undefined {
  const { capture, checks, judgement, replayedFile } = assessment;
  const { findings, explainsCrash } = judgement;
  const unfinished =
    shortLogProblem(capture) ??
    missingNamesProblem(capture) ??
    (explainsCrash ? undefined : withLaunchNeed(runProblem(capture), capture)) ??
    probeProblem(capture);
  const foundFault = findings.some(({ predicted, severity }) => !predicted && severity !== 'note');
  if (unfinished ?? foundFault) return unfinished;
  // Attention that no reader sees is still covered by the experiments along the sequence.
  if (capture.calls.length === 0 && coverage.experiments?.some(holdsAlongSequence))
    return silencedProblem(assessment);
  return (
    coverageProblem(capture, checks) ??
    silencedProblem(assessment) ??
    (replayedFile ? undefined : nothingComparedProblem(assessment, coverage))
  );
}

function withLaunchNeed(problem: Problem | undefined, capture: Capture): Problem | undefined {
  return problem?.code === 'script-failed' ? { ...problem, ...launchNeedOf(capture) } : problem;
}

function holdsAlongSequence({ property, outcome }: ExperimentCoverage): boolean {
  return outcome === 'held' && property !== 'sample' && property !== 'gradients';
}

function notCompared(message: string, nextStep: string): Problem {
  return { code: 'not-compared', message, nextStep };
}

function shortLogProblem({ shortLogs = [] }: Capture): Problem | undefined {
  if (shortLogs.length === 0) return undefined;
  return {
    code: 'bad-capture',
    message: `${shortLogs[0]} is cut short or missing: it had more lines when the run ended.`,
    nextStep: 'Copy the whole capture again, or check the script again.',
  };
}

/** A comment can silence the finding, but the steps that it ruined stay unchecked. */
function silencedProblem({ capture, judgement }: Assessment): Problem | undefined {
  const runs = capture.processes.filter(({ test }) => test === undefined);
  const ended = runs.find(({ spoiled, stoppedFor }) => spoiled ?? stoppedFor === 'nonfinite');
  if (!ended) return undefined;
  const what = ended.spoiled
    ? `The weights hold NaN or Inf at step ${ended.spoiled.step ?? ended.steps}`
    : `The run was stopped for NaN or Inf at step ${ended.steps}`;
  const silenced = judgement.ignored.find(({ severity }) => severity === 'error');
  if (!silenced) return notCompared(`${what}.`, 'Check again from the last checkpoint.');
  return {
    ...notCompared(
      `${what}, after a ${silenced.code} finding that a comment silences, so no later step could be checked.`,
      'Remove the comment to see the cause and its fix.',
    ),
    file: silenced.file,
    line: silenced.line,
  };
}

function nothingComparedProblem(
  { capture, judgement }: Assessment,
  { sites }: Coverage,
): Problem | undefined {
  // These came from a comparison, and the author has accepted what it showed.
  const isAccepted = judgement.ignored.some(({ severity }) => severity === 'error');
  if (isAccepted || sites.some(({ compared }) => compared !== 'nothing')) return undefined;
  const { site, skipped } = sites.find((each) => each.skipped.length > 0) ?? sites[0];
  const why = skipped.length > 0 ? ` In ${nameOf(capture.sites[site])}, ${skipped[0]}.` : '';
  return notCompared(
    `Attention ran, but no output or gradient could be compared with a replay.${why}`,
    'Only NaN, Inf and the way that it is called were checked. To compare its numbers, check a run without what prevents that.',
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

function coverageProblem(capture: Capture, checks: CallCheck[]): Problem | undefined {
  const { calls, sites, processes } = capture;
  if (!calls.some((call) => call.tensors.out)) {
    const unread = sites.find((site) => site.unreadable);
    if (unread?.unreadable) {
      const { nextStep } = UNREADABLE[unread.unreadable];
      return notCompared(`Attention was called, but ${whyUnread(unread)}.`, nextStep);
    }
    if (processes.some(({ compiledAs }) => compiledAs === 'compiled')) {
      return notCompared(
        'No attention was seen outside torch.compile, and no fused attention kernel inside it.',
        capture.manifest.command.some(isCell)
          ? WITHOUT_COMPILED_CODE
          : 'With --compile eager, eager stand-ins run in place of the compiled code, and all their attention is seen.',
      );
    }
    if (isHalted(capture)) {
      return {
        code: 'cancelled',
        message: 'The script was stopped before any attention was seen.',
        nextStep: 'Watch it again, and let it reach its first steps.',
      };
    }
    if (capture.manifest.command.some(isCell)) {
      return {
        code: 'no-attention',
        message: 'The cell ran, but no attention was seen.',
        nextStep: 'Check the cell that calls the model, with its backward pass in the same cell.',
      };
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
  const since = processes.map(stuckSince).find((step) => step !== undefined);
  if (since !== undefined) {
    return notCompared(
      describeStuck(since),
      'Fix the source of those gradients, which a smaller scale does not cure, and check again.',
    );
  }
  const trained = processes.find(({ steps, skippedSteps }) => steps > 0 && steps === skippedSteps);
  if (trained) {
    return notCompared(
      `Loss scaling skipped all ${counted(trained.steps, 'step')}.`,
      "Check more steps, or lower the GradScaler's init_scale.",
    );
  }
  if (checks.some(({ unsettled, fault }) => unsettled > 0 && !fault)) {
    return notCompared(
      'Some heads differ from the float32 replay, but are too long to settle in float64.',
      'Check again with shorter sequences.',
    );
  }
  if (checks.length === 0) {
    return notCompared(
      "No call's tensors fitted the capture's budget.",
      'Check again with a smaller batch.',
    );
  }
  return undefined;
}
