/** The edits that change a mask where it is applied, and when they are safe. */
import type { Edit } from '../../../protocol/edits';
import type { CallMask, Term } from '../../read/masks/call-mask';
import type { Subject } from '../cause';
import { editAt, holdsOnLine } from '../edits';

/** Every mask that the line applies has to need it. */
export function inversionOf(
  subject: Subject,
  needsIt: (each: Subject) => boolean,
): Edit | undefined {
  const { written, site, tensors } = subject.call;
  const isWholeMask = (each: Subject): boolean =>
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
  subject: Subject,
  { how, value, location }: Term,
  isZeroMarked: boolean,
): Edit | undefined {
  if (how === 'discarded') return editAt(location, { kind: 'keep-masked-scores' });
  if (how === 'fill') return editAt(location, { kind: 'fill-with-minimum', fill: value });
  const isFlags = ({ mask }: Subject): boolean =>
    addsOnly(mask, (cell) => cell === 0 || cell === 1);
  return how === 'add' && holdsOnLine(subject, isFlags)
    ? editAt(subject.call.site.location, { kind: 'boolean-mask', visible: isZeroMarked ? 1 : 0 })
    : undefined;
}

/** True also of a call with no mask, but not of one with a boolean mask. */
export function addsOnly(mask: CallMask, isAllowed: (cell: number) => boolean): boolean {
  const term = mask.terms.at(0);
  if (!term) return !mask.isGiven;
  if (mask.terms.length > 1 || term.how !== 'add' || term.isLearned) return false;
  return mask.distinct.every((index) =>
    mask.shape.rows.every((row) =>
      term.row(index, row).every((cell) => isAllowed(cell * term.value)),
    ),
  );
}
