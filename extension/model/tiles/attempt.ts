/** From the tiles that a release tries, to what is left for its autotuner. */
import type { Setting } from './setting';
import { directionOf, distinct, LAUNCH, SIDES } from './sides';
import type { KernelOptions, Refusal, Tiles } from './types';

export interface Attempt {
  tiles: Tiles;
  refusal?: Refusal;
  /** The lowering skips these tiles, so Triton never sees them. */
  isSkipped?: boolean;
}

export type Outcome = { refusal: Refusal; tiles: Tiles } | { candidates: Tiles[] };

export function withOptions<T extends Tiles>(tiles: T, options: KernelOptions): T {
  const names = [...SIDES[directionOf(tiles)], ...LAUNCH].filter((name) => name in options);
  return { ...tiles, ...Object.fromEntries(names.map((name) => [name, options[name]])) };
}

/** The default's attempt is the first. */
export function outcomeOf({ since }: Setting, attempts: Attempt[]): Outcome {
  const built = attempts.filter(({ isSkipped }) => !isSkipped);
  const passed = built.filter(({ refusal }) => !refusal);
  const failed = built.filter(({ refusal }) => refusal);
  // From 2.10 the autotuner drops a candidate that does not compile, though not one that is wrong.
  const fatal =
    passed.length > 0 && since('2.10')
      ? failed.find(({ refusal }) => refusal?.isUnchecked)
      : (failed.find(({ refusal }) => !refusal?.isUnchecked) ?? failed.at(0));
  const { tiles, refusal } = fatal ?? passed.at(0) ?? attempts[0];
  return refusal ? { refusal, tiles } : { candidates: distinct(passed.map((each) => each.tiles)) };
}
