/** The edits that change a mask where it is applied, and when they are safe. */
import type { Edit } from '../../../protocol/edits';
import type { Term } from '../../read/masks/call-mask';
import type { InspectedCall } from '../../replay/inspected';
import { addsOnly, editAt, holdsOnLine } from '../shared/edits';

/** Every mask that the line applies has to need it. */
export function inversionOf(
  subject: InspectedCall,
  needsIt: (each: InspectedCall) => boolean,
): Edit | undefined {
  const { written, site, tensors } = subject.call;
  const isWholeMask = (each: InspectedCall): boolean =>
    !each.call.tensors.mask || (!each.call.causal && needsIt(each));
  if ((written?.terms.length ?? 1) > 1 || !holdsOnLine(subject, isWholeMask)) return undefined;
  const [term] = written?.terms ?? [];
  return written && term.how === 'fill'
    ? editAt(term.location, { kind: 'invert-mask', of: 'fill', isBoolean: true })
    : editAt(site.location, {
        kind: 'invert-mask',
        of: 'call',
        isBoolean: !written && tensors.mask?.dtype === 'bool',
      });
}

/** For a term that does not hide the cells it marks. `isZeroMarked` if an added one marks with 0. */
export function editThatHides(
  subject: InspectedCall,
  { how, value, location }: Term,
  isZeroMarked: boolean,
): Edit | undefined {
  if (how === 'discarded') return editAt(location, { kind: 'keep-masked-scores' });
  if (how === 'fill') return editAt(location, { kind: 'fill-with-minimum', fill: value });
  const isFlags = ({ mask }: InspectedCall): boolean =>
    addsOnly(mask, (cell) => cell === 0 || cell === 1);
  return how === 'add' && holdsOnLine(subject, isFlags)
    ? editAt(subject.call.site.location, { kind: 'boolean-mask', visible: isZeroMarked ? 1 : 0 })
    : undefined;
}
