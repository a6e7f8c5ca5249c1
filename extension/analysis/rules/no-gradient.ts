/** Trainable weights of attention that the predictions depend on, and that get no gradient. */
import { formatError, listed } from '../../model/format';
import type { Change } from '../../protocol/edits';
import { editAt } from './shared/edits';
import { forEachFailure } from './shared/experiments';
import { figure } from './shared/wording';

const CUTS = {
  detach: {
    cause: 'Their result is detached here.',
    fix: 'Remove the detach. To freeze these weights, set requires_grad to False.',
  },
  'no-grad': {
    cause: 'This line runs with gradients turned off.',
    fix: 'Move it out of torch.no_grad(). To freeze these weights, set requires_grad to False.',
  },
  checkpoint: {
    cause: 'They are inside a reentrant checkpoint, none of whose inputs requires a gradient.',
    fix: 'Pass use_reentrant=False. With transformers, put it in gradient_checkpointing_kwargs, or call enable_input_require_grads().',
  },
  function: {
    cause: 'They are used inside an autograd.Function, which gives gradients only to its inputs.',
    fix: 'Pass them to apply, and return their gradients from backward.',
  },
};

const CHANGES: Partial<Record<keyof typeof CUTS, Change>> = {
  detach: { kind: 'drop-detach' },
  checkpoint: { kind: 'non-reentrant-checkpoint' },
};

export const noGradient = forEachFailure(['gradients'], (experiment) => {
  const { cut, weights = [], weightCount = 0, share = 1, change = 0 } = experiment;
  const more = weightCount > weights.length ? [`${weightCount - weights.length} more`] : [];
  const names = listed([...weights, ...more]);
  if (cut?.kind === 'unregistered') {
    return {
      code: 'no-gradient',
      title: 'this attention is never trained',
      message: `this attention is never trained: its module is not registered in the model, so ${names} are in no optimizer.`,
      fix: 'Keep modules in an nn.ModuleList or nn.ModuleDict, and not in a plain list or dict.',
      operation: cut,
      figures: [figure('its weights that no optimizer has', weightCount, 'measured')],
    };
  }
  const { cause, fix } = CUTS[cut?.kind ?? 'detach'];
  const remedy = cut && CHANGES[cut.kind];
  const subject =
    share < 1
      ? `${formatError(share)} of the entries of ${names} get`
      : `${names} get${weightCount > 1 ? '' : 's'}`;
  return {
    code: 'no-gradient',
    title: 'trainable weights get no gradient',
    message: `${subject} no gradient, although they are trainable and changing them moves the predictions by ${formatError(change)}. ${cause}`,
    fix,
    edit: remedy && editAt(cut.location, remedy),
    operation: cut,
    figures: [
      figure('weights that lose their gradient here', weightCount, 'measured'),
      figure('relative change in the predictions when they change', change, 'measured'),
    ],
    isEvidenceFor: { codes: ['wrong-gradient'], sentence: `${subject} no gradient.` },
  };
});
