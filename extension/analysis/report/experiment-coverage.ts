/** For each model and property: whether it held, failed or was not tested, and why. */
import type { Capture } from '../../capture/capture';
import type { Experiment, SkipReason } from '../../capture/experiment-schema';
import { counted, grouped, shortPlace } from '../../model/format';
import { groupBy } from '../../model/group-by';
import { PROPERTIES, type Property } from '../../model/properties';
import type { ExperimentCoverage } from '../../protocol/report';
import { deliberateMixing, experimentsOf, hasFailed, hasMoved } from '../read/experiments';

const REASONS: Record<SkipReason, string> = {
  allowed: 'a comment allows it',
  unknown: 'a comment was not understood',
  'turned-off': 'this PyTorch lacks a name that the experiments need',
  ranks: 'another pass could leave the other ranks waiting; check it with one rank',
  compiled: 'the model is compiled or scripted; check it with --compile eager',
  weights: "the model's weights are sharded, or not yet made",
  'master-weights': "the optimizer trains copies of the model's weights, as ZeRO does",
  'too-large': "the model's sharded weights are too large to gather on each rank",
  'no-agreement': "another rank could not take part in gathering the model's weights",
  gathered:
    'with its weights gathered, the model does not repeat its predictions; check it with one rank',
  'sharded-inference': 'a sharded model is tested only on a pass that has a backward pass',
  state: 'the model reaches a file, an iterator or other state that cannot be restored',
  time: 'the budget of forward passes or time was spent',
  memory: 'another forward pass ran out of memory',
  trains: "the model's call makes a backward pass",
  raised: 'another forward pass raised',
  'one-call': 'a method that runs its layers is followed only from its second call',
  'no-inputs': 'no token ids or features were found among its inputs',
  'no-predictions': 'no finite predictions were found among its results',
  'no-effect': 'changing its input changed no prediction',
  inert: 'weights that start at zero still keep the tokens apart; check more steps',
  nonfinite: 'the changed input gave NaN',
  random: 'two passes over the same input differ; in decoding, call eval() first',
  routing: 'predictions move only through a discrete choice, as that of experts',
  'zero-padding': 'the model relies on its padding being zeros',
  arguments: "the decoding steps' arguments could not be joined into one call",
  'edited-cache': 'the script cuts or reorders the cache between steps, as beam search does',
  'no-prompt': 'the prompt did not go through a call of the model',
  restarted: 'the cache was reused for a new sequence',
};

const NOT_USED = 'the script was not seen to use any';
const NO_EVIDENCE: Record<Property, string> = {
  future: 'only the last position is predicted, or nothing shows that the model must be causal',
  sample: 'no batch of two or more samples was seen',
  padding: NOT_USED,
  document: NOT_USED,
  cache: NOT_USED,
  positions: NOT_USED,
  gradients: "no backward pass filled the weights' gradients",
};

export function experimentCoverage(capture: Capture): ExperimentCoverage[] | undefined {
  const all = experimentsOf(capture).filter(({ property }) => property !== 'comment');
  if (all.length === 0) return undefined;
  // Ranks, tests and copies of a model are listed together.
  return [...groupBy(all, ({ model }) => model)].flatMap(([model, own]) =>
    PROPERTIES.map((property) => ({ model, property, ...outcomeOf(property, own) })),
  );
}

function outcomeOf(
  property: Property,
  all: Experiment[],
): Omit<ExperimentCoverage, 'model' | 'property'> {
  const own = all.filter((each) => each.property === property);
  const failed = own.find(hasFailed);
  if (failed) return { outcome: 'failed', change: failed.change, limit: failed.limit };
  const mixing = own.filter(hasMoved).map(deliberateMixing).at(0);
  if (mixing) return { outcome: 'untested', reason: mixing };
  const held = own.filter(({ skipped }) => !skipped);
  if (held.length > 0) {
    const { change, limit } = held.reduce((a, b) => ((b.change ?? 0) > (a.change ?? 0) ? b : a));
    return { outcome: 'held', change, limit, reason: extentOf(held) };
  }
  const skipped = own.at(-1) ?? causeOfAll(property, all);
  if (!skipped?.skipped) {
    const mixes = all.some((each) => each.property === 'sample' && hasMoved(each));
    const isBlocked = mixes && ['future', 'document'].includes(property);
    return { outcome: 'untested', reason: isBlocked ? 'the samples mix' : NO_EVIDENCE[property] };
  }
  const { raised } = skipped;
  const error =
    skipped.skipped === 'raised' && raised
      ? ` ${raised.type}: ${raised.message.split('\n')[0]}`
      : '';
  const reason = REASONS[skipped.skipped] + error;
  return { outcome: 'untested', reason, ...(skipped.skipped !== 'allowed' && { isGap: true }) };
}

/** With no inputs or predictions, the probe could not look for evidence of any leak. */
function causeOfAll(property: Property, all: Experiment[]): Experiment | undefined {
  if (property === 'cache' || property === 'gradients') return undefined;
  const sample = all.filter((each) => each.property === 'sample');
  return sample.every(({ skipped }) =>
    ['no-inputs', 'no-predictions', 'one-call'].includes(skipped ?? ''),
  )
    ? sample.at(0)
    : undefined;
}

function extentOf(held: Experiment[]): string | undefined {
  const most = (field: 'length' | 'decodingSteps'): number =>
    Math.max(...held.map((each) => each[field] ?? 0));
  if (most('length')) return `up to position ${grouped(most('length'))}`;
  if (most('decodingSteps')) return `after ${counted(most('decodingSteps'), 'step')}`;
  return held.some(({ hasBatchNorm }) => hasBatchNorm)
    ? "with BatchNorm's statistics held fixed"
    : undefined;
}

export function experimentNotes(capture: Capture): string[] {
  const { manifest, processes, calls } = capture;
  const couldMake =
    manifest.version > 1 && processes.some(({ python, isWatched }) => python && !isWatched);
  if (couldMake && calls.length > 0 && experimentsOf(capture).length === 0)
    return [
      `No experiment was made on a whole model: that needs a call of an nn.Module on a batch${processes.some(({ compiledAs }) => compiledAs === 'compiled') ? ', outside compiled code' : ''}.`,
    ];
  const unknown = experimentsOf(capture).filter(({ property }) => property === 'comment');
  const notes = unknown.map(
    ({ text = '', location }) =>
      `${location ? `${shortPlace(location)}: ` : ''}${text} was not understood. A comment can expect causal, padding=ID, separator=ID or length=N, and allow ${PROPERTIES.join(', ')}.`,
  );
  return [...new Set(notes)];
}
