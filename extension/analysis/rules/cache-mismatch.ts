/** Decoding from a cache that gives other predictions than one full pass. */
import { counted, formatError } from '../../model/format';
import type { ExperimentIn } from '../read/experiments';
import { changeFigures, forEachFailure, operationName } from './shared/experiments';
import { related } from './shared/wording';

const POSITIONS =
  'Give each new token its position in the whole sequence: start from the number of tokens in the cache.';

export const cacheMismatch = forEachFailure(['cache'], (experiment) => {
  const { divergence, change = 0, prompt = 0, decodingSteps = 0, location } = experiment;
  const measured = `After a prompt of ${counted(prompt, 'token')}, the predictions of decoding step ${decodingSteps} differ by ${formatError(change)} from those of one pass over the same tokens.`;
  const [where, fix] = causeOf(experiment);
  return {
    code: 'cache-mismatch',
    title: 'decoding from the cache differs from a full pass',
    message: `decoding from the cache differs from a full pass. ${measured}${where && ` ${where}`}`,
    fix,
    operation: divergence?.argument ? { ...divergence, module: '' } : divergence,
    location: divergence?.argument === undefined ? undefined : location,
    related: [
      ...related(location, 'The decoding step.'),
      ...(divergence?.argument ? related(divergence.location, 'Where that argument is used.') : []),
    ],
    figures: changeFigures(experiment, 'relative difference of the predictions'),
    isEvidenceFor: {
      codes: ['causal-alignment', 'mask-meaning', 'dropout-in-eval', 'wrong-output'],
      sentence: measured,
    },
  };
});

function causeOf({ divergence }: ExperimentIn): [string, string] {
  const general = 'Make a decoding step compute what a full pass does at that position.';
  if (!divergence) return ['', general];
  const { argument, isOnlyInStep, operation } = divergence;
  if (divergence.isUnmaskedPrompt) {
    return [
      "This attention has no causal mask for the prompt, so the prompt's tokens see later ones.",
      'Apply the causal mask whenever there is more than one query.',
    ];
  }
  if (argument !== undefined) {
    return [
      `The argument ${argument} is not what a full pass has there.`,
      /pos/i.test(argument)
        ? POSITIONS
        : `Pass the ${argument} that a full pass has for these tokens.`,
    ];
  }
  if (isOnlyInStep || ['cat', 'concat', 'setitem', 'index_copy'].includes(operation)) {
    return [
      'What this line takes from the cache is not what a full pass has there.',
      'Store keys and values at the same stage at which they are read back, such as after the rotation, in order, and in a cache of their own for each layer.',
    ];
  }
  const where = `With the same operands, ${operationName(divergence)} gives another result here.`;
  if (operation === 'arange')
    return ['The positions made here are not those of a full pass.', POSITIONS];
  if (operationName(divergence) === 'attention') {
    return [
      where,
      'Let the new queries see the keys that they see in a full pass: the prompt needs a causal mask, and a step needs one that ends at the last key.',
    ];
  }
  return [where, `${general} A slice of a table must start at the number of tokens in the cache.`];
}
