/** The edit that would stop a leak, where its cause is in one place. */
import type { Capture } from '../../../capture/capture';
import type { Experiment } from '../../../capture/experiment-schema';
import type { Edit } from '../../../protocol/edits';
import { isSameLine } from '../../read/places';
import { editAt } from '../shared/edits';
import { operationName } from '../shared/experiments';

type Crossing = NonNullable<Experiment['crossing']>;

const TRIANGLE = /\btri[lu]_?\(|\bdiagonal\s*=/;
const WRITTEN_OUT = /\b(softmax|masked_fill_?|where)\(/;

export function editFor(experiment: Experiment, capture: Capture): Edit | undefined {
  const { property, crossing, repair, location, evidence, input } = experiment;
  if (repair?.change === 'pass-mask') {
    const paddingId = evidence?.kind === 'padding-id' ? evidence.value : undefined;
    // A dotted name is a part of an argument.
    if (input === undefined || input.includes('.') || paddingId === undefined) return undefined;
    return editAt(location, { kind: 'pass-attention-mask', input, paddingId });
  }
  if (repair?.change.startsWith('drop-mask')) {
    const disablesCache = repair.change === 'drop-mask-and-cache';
    return editAt(location, { kind: 'drop-attention-mask', disablesCache });
  }
  if (!crossing) return undefined;
  if (/^(view|reshape)$/.test(crossing.operation) && !crossing.library)
    return editAt(crossing.location, { kind: 'transpose-not-view' });
  if (property !== 'future') return undefined;
  if (crossing.operation === 'conv1d') return editAt(crossing.location, { kind: 'causal-padding' });
  return operationName(crossing) === 'attention' ? forAttention(crossing, capture) : undefined;
}

function forAttention(crossing: Crossing, { sites }: Capture): Edit | undefined {
  const { location, mask } = crossing;
  const triangle = [mask?.location, location].find((line) => TRIANGLE.test(line?.text ?? ''));
  if (triangle) return editAt(triangle, { kind: 'causal-diagonal' });
  if (!location || WRITTEN_OUT.test(location.text)) return undefined;
  // A line that an encoder or a cross-attention shares must not become causal.
  const kinds = sites
    .filter((site) => isSameLine(location, site.location))
    .map(({ module = '' }) => module.replace(/\d+/g, ''));
  return new Set(kinds).size === 1 ? editAt(location, { kind: 'make-causal' }) : undefined;
}
