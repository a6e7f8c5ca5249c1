/** What to change, by the kind of leak and the operation that carries it. */
import type { Experiment } from '../../../capture/experiment-schema';
import { formatError } from '../../../model/format';
import type { LeakKind } from '../../../model/properties';
import type { Detection } from '../rule';
import { operationName } from '../shared/experiments';

type Fix = Pick<Detection, 'fix' | 'edit' | 'location'>;

const FOR_ATTENTION: Record<LeakKind, string> = {
  future:
    'Give this attention a causal mask: is_causal=True, or a mask that hides every key after its query, the next one included.',
  padding:
    'Give this attention the padding mask of its keys. In cross-attention, that is the mask of the source.',
  document:
    'Also hide the keys of other documents, with a block-diagonal mask or the offsets of a varlen kernel.',
  sample:
    "Attend along the positions: check batch_first, the softmax's dim and the order of the axes.",
};
const FOR_OTHERS: Record<LeakKind, string> = {
  future:
    'Make it read only the present and earlier positions: normalise over features, and use running sums in place of sums over the sequence.',
  padding:
    'Leave the padding out there: set it to zero before a convolution or a sum, and divide by the number of real tokens.',
  document: 'Apply it to each document on its own, or reset its state where a document starts.',
  sample: 'Keep the batch axis out of it: check the dim that it is given.',
};
export const RESHAPES = /^(view|reshape|view_as|reshape_as|unflatten|flatten)$/;

export function fixFor(kind: LeakKind, experiment: Experiment): Fix {
  const { crossing, repair, location } = experiment;
  if (repair?.change === 'pass-mask')
    return {
      fix: 'Pass an attention_mask that has 0 at the padding, as the tokenizer returns it.',
      location,
    };
  if (repair?.change.startsWith('drop-mask')) {
    const cache = repair.change === 'drop-mask-and-cache' ? ', and pass use_cache=False' : '';
    return {
      fix: `Leave attention_mask out of a packed batch${cache}. It is all ones here, and the model then ignores where the positions start again.`,
      location,
    };
  }
  if (!crossing) return { fix: FOR_ATTENTION[kind] };
  if (operationName(crossing) === 'attention') {
    return fixForAttention(kind, crossing);
  }
  if (RESHAPES.test(crossing.operation)) {
    return {
      fix: `Swap axes with transpose or permute. ${crossing.operation} keeps the order of the elements, and so deals them to other ${kind === 'sample' ? 'samples' : 'positions'}.`,
    };
  }
  if (kind === 'future' && crossing.operation.startsWith('conv'))
    return { fix: 'Pad the convolution on the left only, by (kernel_size - 1) × dilation.' };
  if (crossing.operation === 'roll')
    return {
      fix: 'roll wraps around. Shift with F.pad and a slice, so that nothing comes back in at the other end.',
    };
  if (kind === 'padding' && crossing.operation === 'getitem')
    return { fix: 'Pick a real token of each sample, by its length, and not a fixed position.' };
  return { fix: FOR_OTHERS[kind] };
}

const TRIANGLES = ['tril', 'triu', 'le', 'lt', 'ge', 'gt'];

function fixForAttention(kind: LeakKind, crossing: NonNullable<Experiment['crossing']>): Fix {
  const { mask, rightMask } = crossing;
  if (rightMask && (rightMask.isRead || !mask?.library)) {
    const { name, isRead, location } = rightMask;
    const fix = isRead
      ? `${name} hides the right keys, but what this line makes of it does not. Apply it to the scores as it is.`
      : `${name} hides the right keys, but does not reach the attention from here. Pass it on, and apply it.`;
    return { fix, location };
  }
  // The mask comes from a library's function, which was not told enough.
  if (mask?.library) return { fix: FOR_ATTENTION[kind], location: mask.location };
  if (kind === 'future' && mask && TRIANGLES.includes(mask.operation)) {
    return {
      fix: 'Make the mask hide every key after its query: tril(0) marks the visible keys, and triu(1) the hidden ones.',
      location: mask.location,
    };
  }
  return { fix: FOR_ATTENTION[kind] };
}

const HIDDEN: Record<LeakKind, string> = {
  future: 'later keys',
  padding: 'the padding',
  document: 'other documents',
  sample: 'other samples',
};

export function proofOf(kind: LeakKind, { repair, change = 0 }: Experiment): Detection['prove'] {
  if (!repair) return undefined;
  const changes = {
    'hide-keys': `${HIDDEN[kind]} hidden in that attention, and the model run again`,
    'pass-mask': 'that mask passed, and the model run again',
    'drop-mask': 'no attention_mask, and the model run again',
    'drop-mask-and-cache': 'no attention_mask and no cache, and the model run again',
  };
  return () => ({
    change: changes[repair.change],
    measure: 'the change in those predictions',
    before: formatError(change),
    after: formatError(repair.after),
  });
}
