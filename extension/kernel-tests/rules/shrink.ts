/** Reduces an input while it still fails, or is refused, in the same way. */
import type { KernelInput, Parameter } from '../../model/kernel-input';
import { keyOf, type Trial } from '../runner';
import { LENGTHS, type Move, WIDTHS } from '../space';
import { type Explorer, isAlike, type Region } from './explorer';
import { holds } from './learn';

export type Attempt = (input: KernelInput) => Promise<Trial>;

const SIZES: Move[] = [
  ['batch'],
  ['keyHeads'],
  ['group'],
  LENGTHS,
  ['queries'],
  ['keys'],
  WIDTHS,
  ['valueDim'],
  ['window'],
];
/** Triton's products need this many. */
const LEAST_WIDTH = 16;
const MISSES_PER_SIZE = 3;

/** Puts back as many of the base input's values as it can, half of them at a time. */
export async function simplify(
  { space }: Explorer,
  region: Region,
  attempt: Attempt,
): Promise<void> {
  const { base } = space.kernel;
  const takes = async (change: Partial<KernelInput>): Promise<boolean> => {
    const input = space.possible({ ...region.typical.input, ...change });
    if (keyOf(input) === keyOf(region.typical.input)) return true;
    const trial = await attempt(input);
    if (!isAlike(region.typical, trial)) return false;
    region.typical = region.smallest = trial;
    return true;
  };
  const reset = async (moves: Move[]): Promise<void> => {
    const change = Object.fromEntries(moves.flat().map((each) => [each, base[each]]));
    if (moves.length === 0 || (await takes(change)) || moves.length === 1) return;
    const half = Math.ceil(moves.length / 2);
    await reset(moves.slice(0, half));
    await reset(moves.slice(half));
  };
  const differing = (moves: Move[]): Move[] =>
    moves.filter((move) => move.some((each) => region.typical.input[each] !== base[each]));
  const isSize = ([first]: Parameter[]): boolean => [...LENGTHS, ...WIDTHS].includes(first);
  const options = space.moves.filter((move) => !isSize(move));
  await reset(differing(options));
  for (const pair of [WIDTHS, LENGTHS]) {
    await reset(differing([pair]));
    const [one, other] = pair.map((each) => region.typical.input[each]);
    const both = (value: unknown): Partial<KernelInput> =>
      Object.fromEntries(pair.map((each) => [each, value]));
    if (one !== other && !(await takes(both(one))) && !(await takes(both(other))))
      await reset(differing(pair.map((each) => [each])));
  }
  // An option may have mattered only beside a value that has gone since.
  for (const move of differing(options)) await reset([move]);
}

/** Takes each size down to the least at which the rule holds and the kernel does fail. */
export async function minimise(
  explorer: Explorer,
  region: Region,
  attempt: Attempt,
): Promise<void> {
  const { space } = explorer;
  // Twice, since one size may have held another up.
  for (const move of [...SIZES, ...SIZES]) {
    const now = Math.max(...move.map((each) => Number(region.smallest.input[each])));
    const least = move.includes('valueDim') ? LEAST_WIDTH : 1;
    const sizes = (space.values[move[0]] as number[]).filter((size) => size >= least && size < now);
    let misses = 0;
    for (const size of sizes) {
      const input = space.possible(space.moved(region.smallest.input, move, size));
      const isRefused = explorer.refusals.some(({ rule }) => rule.length > 0 && holds(rule, input));
      const isSame = keyOf(input) === keyOf(region.smallest.input);
      if (isSame || isRefused || !holds(region.rule, input)) continue;
      const trial = await attempt(input);
      if (isAlike(region.typical, trial)) region.smallest = trial;
      else explorer.relearn(region);
      if (trial === region.smallest || ++misses === MISSES_PER_SIZE) break;
    }
  }
}
