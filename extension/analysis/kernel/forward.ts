/**
 * A kernel may rightly differ from plain attention, so a different output is no fault. These are
 * the differences that no variant of attention has.
 */
import type { Subject } from '../causes/cause';

import type { Flaw } from './flaw';
import { brokenPromise, droppedTile, phantomKeys, wrongScale } from './form-flaws';
import {
  belied,
  fillOvertaken,
  overQueries,
  tilesOutOfStep,
  unnormalised,
  wrongHeads,
} from './weight-flaws';

export function flawOf(subject: Subject): Flaw | undefined {
  const { stored } = subject.call;
  if (!stored.sums || !stored.weights) return undefined;
  const tests = [
    phantomKeys,
    droppedTile,
    brokenPromise,
    wrongScale,
    fillOvertaken,
    overQueries,
    unnormalised,
    tilesOutOfStep,
    wrongHeads,
    belied,
  ];
  return tests.reduce<Flaw | undefined>((found, test) => found ?? test(subject), undefined);
}
