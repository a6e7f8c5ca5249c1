/** A prediction that depends on a token which it must not see. */
import { formatError } from '../../../model/format';
import type { LeakKind } from '../../../model/properties';
import type { FindingCode, Reach } from '../../../protocol/report';
import type { ExperimentIn } from '../../read/experiments';
import {
  type Account,
  changeFigures,
  forEachFailure,
  operationName,
  relatedTo,
} from '../shared/experiments';
import { related } from '../shared/wording';
import { editFor } from './edits';
import { quoteEvidence } from './evidence';
import { fixFor, proofOf, RESHAPES } from './fixes';

const WORDING: Record<LeakKind, { title: string; changed: string; moved: string }> = {
  future: {
    title: 'predictions depend on later tokens',
    changed: 'later tokens',
    moved: 'earlier predictions',
  },
  sample: {
    title: 'samples of a batch depend on each other',
    changed: 'other samples',
    moved: "a sample's predictions",
  },
  padding: {
    title: 'predictions depend on the padding',
    changed: 'what lies under the padding',
    moved: 'the predictions',
  },
  document: {
    title: 'packed documents depend on each other',
    changed: 'its neighbours',
    moved: "a document's predictions",
  },
};
const KINDS = Object.keys(WORDING) as LeakKind[];
const MORE_EXACT: FindingCode[] = [
  'mask-meaning',
  'causal-alignment',
  'axis-order',
  'softmax-axis',
  'masked-row',
  'logit-range',
  'wrong-output',
  'nested-offsets',
  'stride-mismatch',
];

export const leak = forEachFailure(KINDS, (experiment, capture) => {
  const kind = experiment.property as LeakKind;
  const { crossing, evidence, change = 0, readsPadding } = experiment;
  const { title, changed, moved } = WORDING[kind];
  const measured = `Changing ${changed} moves ${moved} by ${formatError(change)}.`;
  const common = {
    code: 'leak' as const,
    evidence: { kind, reach: reachOf(experiment) },
    figures: changeFigures(experiment, `relative change in ${moved}`),
  };
  if (readsPadding) return { ...common, ...readAtPadding(experiment, measured) };
  if (evidence?.kind === 'targets' && evidence.value === 0 && kind === 'future')
    return { ...common, ...unshifted(experiment) };
  // What looks wrong in a call follows from tokens that were moved before it.
  const isReshape = RESHAPES.test(crossing?.operation ?? '');
  const where = crossing && `The change first crosses over in ${describeCrossing(crossing)}.`;
  return {
    ...common,
    ...fixFor(kind, experiment),
    title,
    message: [`${title}.`, measured, quoteEvidence(experiment), where].filter(Boolean).join(' '),
    operation: crossing,
    related: [
      ...relatedTo(crossing, 'Where the change first crosses over.'),
      ...relatedTo(crossing?.mask, 'Where the mask is made.'),
      ...related(evidence?.location, 'Where the script shows what it expects.'),
    ],
    edit: editFor(experiment, capture),
    prove: proofOf(kind, experiment),
    isEvidenceFor: {
      codes: isReshape ? ['axis-order'] : MORE_EXACT,
      sentence: measured,
      isAtAnySite: kind === 'sample',
    },
    comesFirst: isReshape,
  };
});

function describeCrossing(crossing: NonNullable<ExperimentIn['crossing']>): string {
  if (operationName(crossing) !== 'attention') return operationName(crossing);
  return crossing.isMasked ? 'this attention, whose mask lets it through' : 'this attention';
}

type Variant = Pick<Account, 'title' | 'message' | 'fix' | 'location'>;

function readAtPadding(experiment: ExperimentIn, measured: string): Variant {
  const side = experiment.readsPadding ?? 'right';
  return {
    title: 'the prediction is read at a padding token',
    message: `the batch is padded on the ${side}, and the prediction is read at a position that is padding in sample ${experiment.sample ?? 0}. ${measured} ${quoteEvidence(experiment) ?? ''}`,
    fix:
      side === 'right'
        ? 'Pad on the left, as with padding_side="left" in a tokenizer, or read each sample at its own last real token.'
        : 'Pad on the right, or read each sample at its own first real token.',
    location: experiment.location,
  };
}

function unshifted(experiment: ExperimentIn): Variant {
  return {
    title: 'each position is scored on its own input token',
    message: `the targets are not shifted, so each position is scored on the token that it was given. ${quoteEvidence(experiment) ?? ''} Changing a token moves its own prediction by ${formatError(experiment.change ?? 0)}.`,
    fix: 'Score position t on token t + 1: logits[:, :-1] against tokens[:, 1:].',
    location: experiment.evidence?.location,
  };
}

function reachOf({ reach, limit = 0, crossing, model, evidence }: ExperimentIn): Reach | undefined {
  const { file, line } = crossing?.library ?? crossing?.location ?? {};
  const isUnshifted = evidence?.kind === 'targets' && evidence.value === 0;
  const layer =
    crossing && !isUnshifted
      ? { module: crossing.module || model, operation: operationName(crossing), file, line }
      : undefined;
  return reach && { ...reach, limit, layer };
}
