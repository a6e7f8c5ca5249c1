/**
 * A kernel may rightly differ from plain attention, so a different output is no fault. These are
 * the differences that no variant of attention has.
 */
import type { Subject } from '../causes/cause';
import { firstFound } from '../first-found';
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
  return firstFound(tests, subject);
}
