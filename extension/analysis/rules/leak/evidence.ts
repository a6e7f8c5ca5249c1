/** Why the model is expected not to leak, in the script's own terms. */
import type { Experiment } from '../../../capture/experiment-schema';
import { counted } from '../../../model/format';

export function quoteEvidence({ evidence, property }: Experiment): string | undefined {
  if (!evidence) return undefined;
  const { kind, name, value = 0, location } = evidence;
  switch (kind) {
    case 'targets':
      return value === 0
        ? 'The attention is causal, and the targets equal the inputs.'
        : `The targets are the input shifted by ${value}, so ${property === 'future' ? 'the model can read them' : 'each sample is a sequence of its own'}.`;
    case 'causal-layers':
      return `${counted(value, 'attention layer')} of this model ${value === 1 ? 'has' : 'have'} a causal mask.`;
    case 'comment':
      return `A comment expects otherwise: ${/#\s*attnscope:.*/i.exec(location?.text ?? '')?.[0] ?? ''}`;
    case 'mask':
      return `${name ?? 'A mask that the model computes'} marks those tokens as padding.`;
    case 'padding-id':
      return `Those tokens have the id ${value}, which is the model's ${name ?? 'padding'}.`;
    case 'ignored-labels':
      return 'Those tokens repeat one value at the end of each sample, and the loss ignores them.';
    case 'repeated-value':
      return `The samples end in runs of one value, and ${name ?? 'the mask'} marks other tokens than those.`;
    case 'position-ids':
      return `${name ?? 'The positions'} start again within a sample, which marks packed documents.`;
    case 'offsets':
    case 'document-ids':
      return `${name ?? 'An argument'} marks several documents in one sample.`;
  }
}
