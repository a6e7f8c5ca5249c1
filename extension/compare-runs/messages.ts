/** Describes the first difference between two runs. */
import type { ScriptException } from '../capture/schema';
import { formatError, formatShape, truncated } from '../model/format';
import { RUN_NAMES } from '../model/roles';
import type { ComparedTensor, Difference, Stage } from '../protocol/comparison';
import { TENSOR_NAMES } from '../text/names';
import type { AlignedCalls } from './aligned';
import { excessOf } from './distance';
import { missingGradientIn } from './graph';
import { type Divergence, exceptionIn, type PassOutcome, type Phase } from './passes';

/** A difference under this many times the tolerance may be accumulated rounding. */
const MAX_EXCESS_OF_DRIFT = 10;
const LONGEST_EXCEPTION = 200;

export const STAGE_TITLES: Record<Stage, string> = {
  inputs: 'the inputs already differ',
  arguments: 'it is called differently',
  output: 'same inputs, different output',
  'grad-output': 'same forward pass, different grad_output',
  gradients: 'same inputs, different gradients',
  amplified: 'it amplifies a rounding difference',
  raised: 'only one of them raises',
  graph: 'a gradient flows in only one of them',
  'model-output': "the attention calls agree, and the models' outputs do not",
  loss: 'the outputs agree, and the losses do not',
};

export interface PassContext {
  pair: AlignedCalls;
  phase: Phase;
  outcome: PassOutcome;
  isFirst: boolean;
  /** The step since which the runs have not been identical. */
  driftsSince: number | undefined;
  /** A cause, or the first result that differs, has been found. */
  isExplained?: boolean;
  /** Over all heads. */
  errors?: Partial<Record<ComparedTensor, number>>;
}

export function describeDivergence(
  divergence: Divergence,
  context: PassContext,
): { title: string; message: string } {
  const { stage, mismatch } = divergence;
  const isUnsure = mismatch?.from === 'norms' && (stage === 'output' || stage === 'gradients');
  const sentences = [
    stage === 'raised' && describeRaise(context),
    stage === 'graph' && missingGradientIn(context.pair.calls),
    mismatch && describeDifference(mismatch, context.pair),
    mismatch?.errors && stage !== 'arguments' && describeErrors(mismatch.errors),
    !context.isExplained && meaningOf(divergence, context),
  ];
  return {
    title: isUnsure
      ? STAGE_TITLES[stage].replace('same inputs', 'inputs of the same size')
      : STAGE_TITLES[stage],
    message: sentences.filter(Boolean).join(' '),
  };
}

export function describeException({ type, message }: ScriptException): string {
  const [line] = message.trim().split('\n');
  return [type, truncated(line, LONGEST_EXCEPTION)].filter(Boolean).join(': ');
}

function describeRaise({ pair, phase }: PassContext): string {
  const exceptions = pair.calls.map((call) => exceptionIn(call, phase));
  const side = exceptions.findIndex(Boolean);
  const exception = exceptions[side];
  return `In ${phase}, ${RUN_NAMES[side]} raises “${exception ? describeException(exception) : ''}”, and ${RUN_NAMES[1 - side]} does not.`;
}

function describeDifference(difference: Difference, { calls }: AlignedCalls): string {
  const { tensor, kind, from, sample, head, row, relative = 0, inRow = 0, rounding } = difference;
  const name = TENSOR_NAMES[tensor].replace(/^the/, 'The');
  if (kind === 'shape') {
    const [a, b] = calls.map(({ tensors, cut }) =>
      formatShape(cut && tensor === 'q' ? cut.shape : (tensors[tensor]?.shape ?? [])),
    );
    return `${name} is ${a} in A and ${b} in B, so their values cannot be compared.`;
  }
  const where = `sample ${sample ?? 0}, head ${head ?? 0}`;
  if (kind === 'nonfinite') {
    const withNan = RUN_NAMES.filter((_, side) => calls[side].tensors[tensor]?.nonfinite);
    const whose = withNan.length === 1 ? `only in ${withNan[0]}` : 'in other places in A than in B';
    return `${name} has NaN or Inf ${whose}${from === 'values' ? `, first at ${where}, row ${row ?? 0}` : ''}.`;
  }
  const limit = rounding ? ` Rounding explains up to ${formatError(rounding)}.` : '';
  return from === 'norms'
    ? `${name} differs by at least ${formatError(relative)}, judging by its norm: the runs did not both keep these values.${limit}`
    : `${name} differs by ${formatError(relative)} in ${where}, and by ${formatError(inRow)} in its row ${row ?? 0}.${limit}`;
}

function describeErrors(errors: (number | null)[]): string {
  const [a, b] = errors.map((error) =>
    error === null ? 'is not finite' : `is off by ${formatError(error)}`,
  );
  return `Against a replay of its own inputs, A ${a} and B ${b}.`;
}

function meaningOf({ stage, mismatch }: Divergence, context: PassContext): string | undefined {
  const { pair, outcome, isFirst, driftsSince } = context;
  const mayBeDrift =
    mismatch && driftsSince !== undefined && excessOf(mismatch) < MAX_EXCESS_OF_DRIFT;
  const drift = `The runs have differed within rounding since step ${driftsSince ?? 0}, and training amplifies that, so this may be drift and no fault.`;
  switch (stage) {
    case 'inputs':
      if (mayBeDrift) return drift;
      if ((context.errors?.v ?? 1) <= (mismatch?.rounding ?? 0))
        return 'v agrees, so the cause is in how q or k is made.';
      if (isFirst && pair.calls.every(({ traced }) => traced))
        return 'The cause is before this call, or in how it lays out q, k and v.';
      return isFirst
        ? 'This is the first call compared. Unless the change was meant, give both runs the same seed, weights and data.'
        : 'The cause is between the previous compared call and this one.';
    case 'grad-output':
      return mayBeDrift ? drift : 'The cause is after this call: in later layers, or in the loss.';
    case 'arguments':
      return 'q, k and v agree.';
    case 'amplified':
      return 'The two replays differ by as much, so both calls may be correct.';
    case 'raised':
      return undefined;
    case 'graph':
      return 'Look for a detach, a no_grad or frozen weights.';
    default:
      if (pair.calls.some(({ dropout, stored }) => dropout > 0 && !stored.keep))
        return 'Dropout may have dropped different weights: its masks were not kept.';
      if (mismatch?.from === 'norms')
        return `The inputs' norms ${outcome.inGiven > 0 ? `agree within ${formatError(outcome.inGiven)}` : 'are equal'}, but their values and the masks could not be compared.`;
      return `${stage === 'output' ? 'q, k and v' : 'The forward pass and grad_output'} agree${outcome.inGiven > 0 || stage !== 'output' ? ' within rounding' : ' exactly'}.`;
  }
}
