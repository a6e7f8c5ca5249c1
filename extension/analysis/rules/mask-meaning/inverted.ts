/** Masks that show what they should hide, along the sequence. */
import { isVisible, type Mask } from '../../read/masks/call-mask';
import { diagonalOf, isUnbroken, runOf } from '../../read/masks/pattern';
import type { InspectedCall } from '../../replay/inspected';
import { forEachCall } from '../rule';
import { figure, whereMade } from '../shared/wording';
import { CONVENTIONS, WRONG_MASK } from './advice';
import { inversionOf } from './edits';

const FEWEST_QUERIES = 3;

export const invertedMask = forEachCall((subject) => {
  const { call, mask, all } = subject;
  const form = call.tensors.mask && !call.traits.isCustomKernel && formOf(mask);
  if (!form) return undefined;
  // A model that reads both ways has a triangle for each direction.
  const partners = { future: [-1, 0], backward: [0], far: [] as number[] }[form];
  const hasPartner = all.some(
    (other) =>
      (form === 'backward' ||
        other.call.site.location?.line === call.site.location?.line ||
        other.call.site.module === call.site.module) &&
      other.mask.allPatterns.every((each) => partners.includes(diagonalOf(each) ?? NaN)),
  );
  if (hasPartner) return undefined;
  const [index] = mask.distinct;
  const sees = {
    future: 'the causal mask is inverted: each query sees only the keys after its own position',
    backward: 'the causal mask is transposed: each query sees itself and the keys after it',
    far: 'the mask is inverted: each query sees every key but itself and its neighbours',
  };
  return {
    ...WRONG_MASK,
    title: form === 'far' ? 'the mask is inverted' : 'queries see the future, not the past',
    message: `${sees[form]}.`,
    fix:
      form === 'backward'
        ? 'Transpose the mask: tril where it has triu, or the reverse.'
        : `Invert the mask. ${CONVENTIONS}`,
    findEdit: () => inversionOf(subject, isSafeToInvert),
    related: whereMade(call),
    spot: { ...index, row: 0, tensor: 'mask' },
    figures: [figure('keys that query 0 sees', mask.pattern(index).rows[0].count, 'measured')],
  };
});

/** Not if it also hides padding, which inverting it would show. */
function isSafeToInvert({ mask }: InspectedCall): boolean {
  const form = formOf(mask);
  const reachesTheEnd = mask.allPatterns.every(({ end }) => end === mask.shape.keys);
  return (form === 'future' || form === 'far') && reachesTheEnd;
}

/** Judged by what is hidden among the keys that some query sees, so that padding does not count. */
function formOf(mask: Mask): 'future' | 'backward' | 'far' | undefined {
  const { queries, keys, rows } = mask.shape;
  if (queries < FEWEST_QUERIES || keys < queries) return undefined;
  let [isFuture, isBackward, isFar] = [true, true, queries === keys];
  let [wide, reachesTheEnd] = [0, true];
  for (const index of mask.distinct) {
    const { start, end } = mask.pattern(index);
    // No query of an inverted triangle sees key 0.
    const inside = { start: start > 1 + keys - queries ? start - 1 : 0, end };
    const gaps = rows.map((row) => {
      const bias = mask.row(index, row);
      return { own: row + keys - queries, ...runOf(inside, (key) => !isVisible(bias[key])) };
    });
    const last = gaps.reduce((most, gap) => Math.max(most, gap.end), 0);
    for (const gap of gaps.filter(
      ({ own }) => own >= inside.start && own < Math.min(end, last + 1),
    )) {
      const isPrefix = gap.count === 0 || gap.start <= start;
      isFuture &&= isUnbroken(gap) && isPrefix && gap.end === Math.min(gap.own + 1, last);
      isBackward &&=
        isUnbroken(gap) && isPrefix && (gap.count === 0 ? gap.own <= start : gap.end === gap.own);
      isFar &&= isUnbroken(gap) && (gap.own >= last || (gap.start <= gap.own && gap.own < gap.end));
      wide += Number(gap.count > 1) / mask.distinct.length;
      reachesTheEnd &&= gap.end === end;
    }
    if (!isFuture && !isBackward && !isFar) return undefined;
  }
  if (wide < 2 || reachesTheEnd) return undefined;
  if (isFuture || isBackward) return isFuture ? 'future' : 'backward';
  return wide > rows.length / 2 ? 'far' : undefined;
}
