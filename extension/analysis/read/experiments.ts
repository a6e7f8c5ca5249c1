/** The experiments on whole models, and which of them failed. */
import type { Capture, Process } from '../../capture/capture';
import type { Experiment } from '../../capture/experiment-schema';

export type ExperimentIn = Experiment & { process: Process };

export function experimentsOf({ processes }: Capture): ExperimentIn[] {
  return processes.flatMap((process) => process.experiments.map((each) => ({ ...each, process })));
}

export function hasMoved({ change = 0, limit = 0 }: Experiment): boolean {
  return change > limit;
}

export function hasFailed(experiment: Experiment): boolean {
  return hasMoved(experiment) && deliberateMixing(experiment) === undefined;
}

const PICKS = /^(getitem|setitem|index_\w+|gather|scatter\w*|roll|flip|cat|concat|stack|take\w*)$/;
const STATISTICS =
  /^(mean|sum|std|var|var_mean|std_mean|a?max|a?min|norm|logsumexp|quantile|median)$/;
const LOCAL_MIXING =
  /^(softmax|\w*attention|conv\w*|\w+_norm|\w*pool\w*|mean|std|var|cum\w+|roll)$/;

/** Where the way that tokens mix is one that models choose, this says how. */
export function deliberateMixing(experiment: Experiment): string | undefined {
  const { property, crossing, evidence, samples } = experiment;
  if (crossing?.operation.includes('quant'))
    return 'its quantiser takes a scale from the whole batch';
  if (property === 'future' && evidence?.kind === 'causal-layers') {
    if (crossing && LOCAL_MIXING.test(crossing.operation)) return undefined;
    return `later tokens reach earlier ones${crossing ? ` through ${crossing.operation}` : ''}, and no targets say that they must not`;
  }
  if (property !== 'sample' || !hasMoved(experiment)) return undefined;
  if (!crossing) return 'samples mix, at a place that was not found';
  const { operation, keys, hasPositions, isPairwise, isBeforeAttention } = crossing;
  if (keys === samples && !evidence && (!hasPositions || crossing.hasOtherAttention))
    return 'it attends across the first axis, as a model of a set or a table does';
  if (keys === undefined && (isPairwise || !(hasPositions || isBeforeAttention)))
    return 'it compares or pools samples after attention, as with in-batch negatives';
  if (PICKS.test(operation)) return `it picks from other samples with ${operation}, as mixup does`;
  if (STATISTICS.test(operation) && !hasPositions)
    return `it takes the ${operation} of the batch, as BatchNorm does`;
  return undefined;
}
