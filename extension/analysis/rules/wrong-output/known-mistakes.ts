/**
 * A kernel may rightly differ from plain attention, so a different output is no fault. These are
 * the differences that no variant of attention has.
 */
import type { InspectedCall } from '../../replay/inspected';
import type { Detection } from '../rule';
import { firstFound } from '../shared/first-found';
import { ignoresSinks } from './ignored-sinks';
import { contradictsCausalFlag, droppedTile, paddingKeys, wrongScale } from './visible-keys';
import {
  onlyForwardIsWrong,
  overQueries,
  scoresExceedFill,
  tilesNotRescaled,
  unnormalised,
  wrongHeads,
} from './weights';

export function knownMistakeIn(subject: InspectedCall): Detection | undefined {
  const { stored } = subject.call;
  if (!stored.sums || !stored.weights) return undefined;
  const tests = [
    ignoresSinks,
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
