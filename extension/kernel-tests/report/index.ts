/** A sweep's report, and what the panel draws of it. */
import type { Call } from '../../capture/capture';
import { uncheckedDiagnosis } from '../../common/problems';
import { formatError, listed } from '../../model/format';
import { rowsOf } from '../../model/kernel-input';
import type { Diagnosis } from '../../protocol/engine-messages';
import type { KeptCall } from '../../protocol/heatmap';
import type { SweptInput } from '../../protocol/kernel-tests';
import type { EngineInfo, Problem } from '../../protocol/report';
import { TENSOR_NAMES } from '../../text/names';
import { describeRaised } from '../discover/problems';
import { wrongIn } from '../judge';
import { configurationsOf, describeConfiguration, tilesOf } from '../kernel';
import type { Explorer } from '../rules/explorer';
import { Stopped, type Trial } from '../runner';
import { extentOf, foundOf, refusalsOf } from './coverage';
import { diagnose, type Diagnosed } from './diagnosis';
import { findingsOf } from './findings';

export interface Circumstances {
  name: string;
  seed: number;
  seconds: number;
  engine: () => EngineInfo;
  /** By input, where its tensors were kept. */
  calls: (Call | undefined)[];
}

const NOTHING_PASSED: Problem = {
  code: 'cancelled',
  message: 'The sweep ended before any input was compared.',
  nextStep: 'Test the kernel again, for longer.',
};

export async function reportOn(
  explorer: Explorer,
  { name, seed, seconds, engine, calls }: Circumstances,
): Promise<Diagnosis> {
  const {
    runner,
    space: { kernel },
  } = explorer;
  const { trials, host } = runner;
  runner.deadline = Infinity;
  const faults: Diagnosed[] = [];
  for (const region of explorer.faults) {
    const diagnosed = diagnose(explorer, region).catch((error: unknown) => {
      if (error instanceof Stopped) return diagnose(explorer, region);
      throw error;
    });
    faults.push(await diagnosed);
  }
  const findings = findingsOf(explorer, faults, seed);
  const count = (state: Trial['state']): number =>
    trials.filter((each) => each.state === state).length;
  const { report, overview } = uncheckedDiagnosis(NOTHING_PASSED);
  const isJudged = count('passed') + count('failed') > 0;
  const overheads = trials
    .filter(({ state }) => state === 'passed')
    .map((each) => each.overheadSeconds)
    .sort((a, b) => a - b);
  const extent = extentOf(explorer);
  const { file, line } = kernel.subject.definition;
  return {
    report: {
      ...report,
      verdict: findings.length > 0 ? 'faulty' : isJudged ? 'clean' : 'unchecked',
      engine: engine(),
      findings,
      problem: isJudged ? undefined : NOTHING_PASSED,
      coverage: {
        ...report.coverage,
        stoppedAt: host.isStopped() ? 'halted' : 'end',
        passed: count('passed'),
        failed: count('failed'),
        refused: count('refused'),
      },
      kernel: {
        name,
        file,
        line,
        device: kernel.subject.device,
        isInterpreted: kernel.triton?.isInterpreted ?? false,
        seed,
        seconds,
        overheadMs: 1000 * (overheads.at(overheads.length >> 1) ?? 0),
        found: foundOf(kernel),
        ...extent,
        caveats: [...(host.isStopped() ? ['it was stopped early'] : []), ...extent.caveats],
        refusals: refusalsOf(explorer),
        largestError: Math.max(
          0,
          ...trials.map((each) => (each.state === 'passed' ? each.error : 0)),
        ),
      },
    },
    overview: {
      ...overview,
      calls: trials.filter(({ id }) => calls[id]).map(keptCall),
      sweep: {
        axes: kernel.axes,
        outAxes: kernel.outAxes,
        base: kernel.base,
        inputs: trials.map(sweptInput),
        configurations: configurationsOf(kernel).map(describeConfiguration),
        tiles: tilesOf(kernel),
      },
    },
  };
}

function sweptInput(trial: Trial): SweptInput {
  const { input, state } = trial;
  if (state === 'passed')
    return { input, state, outcome: `It passed, within ${formatError(trial.error)}.` };
  if (state === 'refused')
    return { input, state, outcome: `It was refused. ${describeRaised(trial.raised)}` };
  const { cause, wrong, phase } = trial.symptom;
  const roles = wrongIn(trial.symptom);
  const others = {
    'out-of-bounds': 'reached outside a tensor',
    overwritten: 'overwrote an input',
    shape: 'gave the wrong shape',
    raised: 'raised an error',
    crash: 'crashed',
    hang: 'did not end',
  };
  const outcome = [
    roles.length > 0 && `Wrong: ${listed(roles.map((each) => TENSOR_NAMES[each]))}.`,
    cause in others && `The ${phase} pass ${others[cause as keyof typeof others]}.`,
  ];
  return {
    input,
    state,
    outcome: outcome.filter(Boolean).join(' '),
    wrongRows: Object.fromEntries(roles.map((role) => [role, wrong[role]?.rows])),
  };
}

function keptCall(trial: Trial): KeptCall {
  const { id, input, reply } = trial;
  const role = trial.state === 'failed' ? wrongIn(trial.symptom).at(0) : undefined;
  const spread = trial.state === 'failed' && role ? trial.symptom.wrong[role] : undefined;
  return {
    call: id,
    site: 0,
    step: 0,
    samples: input.batch,
    heads: input.keyHeads * input.group,
    queries: rowsOf(input, 'queries'),
    keys: rowsOf(input, 'keys'),
    hasOutput: true,
    errorByHead: [],
    hasBackward: reply.tensors.dq !== undefined,
    dtype: input.dtype,
    backend: 'math',
    state: spread ? (spread.isNonfinite ? 'nonfinite' : 'wrong') : 'agrees',
    worst: { ...(spread?.worst ?? { sample: 0, head: 0 }), role: role ?? 'out' },
  };
}
