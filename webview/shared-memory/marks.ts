/** A verdict as a mark, a word and a class, so that it never rests on colour. */
export function markOf(fits: boolean | null): { mark: string; word: string; kind: string } {
  if (fits === null) return { mark: '?', word: 'borderline', kind: 'borderline' };
  return fits
    ? { mark: '✓', word: 'fits', kind: 'fitting' }
    : { mark: '✗', word: 'does not fit', kind: 'overflowing' };
}
