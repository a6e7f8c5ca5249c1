/**
 * A kernel may rightly differ from plain attention, so a different output is no fault. These are
 * the differences that no variant of attention has.
 */
import type { Subject } from '../cause';
import { firstFound } from '../first-found';
import type { Flaw } from './measurements';
import { contradictsCausalFlag, droppedTile, paddingKeys, wrongScale } from './visible-keys';
import {
  onlyForwardIsWrong,
  overQueries,
  scoresExceedFill,
  tilesNotRescaled,
  unnormalised,
  wrongHeads,
} from './weights';

export function flawOf(subject: Subject): Flaw | undefined {
  const { stored } = subject.call;
  if (!stored.sums || !stored.weights) return undefined;
  const tests = [
    paddingKeys,
    droppedTile,
    contradictsCausalFlag,
    wrongScale,
    scoresExceedFill,
    overQueries,
    unnormalised,
    tilesNotRescaled,
    wrongHeads,
    onlyForwardIsWrong,
  ];
  return firstFound(tests, subject);
}
