/** Sweeps a kernel: draws inputs, and turns each new failure and refusal into a rule. */
import type { KernelInput } from '../model/kernel-input';
import type { Kernel } from './kernel';
import { Random } from './random';
import { mergeChanceFaults } from './rules/chance';
import { Explorer, type Failed, isAlike, type Refused } from './rules/explorer';
import { investigateFault, investigateRefusal, isSurprise } from './rules/investigate';
import { holds, parametersIn } from './rules/learn';
import { costOf, type Runner, Stopped } from './runner';
import { Space } from './space';

export interface SweepOptions {
  seed: number;
  seconds: number;
  inputs: number;
  /** When the search for failures ends, by the host's clock. */
  end: number;
  first?: KernelInput[];
}

/** A failure that is found late may take this share of the time on top, to be shrunk. */
const OVERTIME = 0.25;
const MOST_FAULTS = 8;
const REPLAYED_TOGETHER = 8;
/** One draw in this many tests a refusal, is large, may meet a known fault's rule, or is run twice. */
const EVERY = { doubted: 3, large: 5, knownFault: 6, repeated: 12 };

/** The time only cuts the sequence of inputs short. The seed and the kernel's results decide it. */
export async function sweep(
  runner: Runner,
  kernel: Kernel,
  options: SweepOptions,
): Promise<Explorer> {
  const space = new Space(kernel);
  const explorer = new Explorer(runner, space, new Random(options.seed));
  const { end } = options;
  const together = kernel.triton?.isInterpreted ? 1 : REPLAYED_TOGETHER;
  const first = (options.first ?? []).flatMap((each) => space.taken(each) ?? []);
  let [drawn, seen] = [0, 0];
  let inputs = [...first, kernel.base, kernel.base];
  try {
    while (runner.trials.length < options.inputs && drawn < 2 * options.inputs) {
      runner.deadline = runner.trials.length > 0 ? end : Infinity;
      await runner.runAll(kernel, inputs);
      for (; seen < runner.trials.length; seen++)
        await follow(explorer, seen, end, options.seconds);
      inputs = Array.from({ length: together }, () => drawn++).flatMap((at) =>
        nextInputs(explorer, at),
      );
    }
  } catch (error) {
    if (!(error instanceof Stopped)) throw error;
  }
  explainTheRest(explorer);
  return explorer;
}

async function follow(explorer: Explorer, id: number, end: number, seconds: number): Promise<void> {
  const { runner } = explorer;
  const trial = runner.trials[id];
  for (const region of explorer.regions) {
    const isNews =
      !region.isFlaky &&
      id >= region.statedAt &&
      (trial.state !== 'passed' || holds(region.rule, trial.input));
    if (isNews && isSurprise(explorer, region, trial)) explorer.relearn(region);
  }
  if (trial.state === 'refused') await investigateRefusal(explorer, trial);
  if (trial.state !== 'failed' || explorer.regionOf(trial) || explorer.faults.length >= MOST_FAULTS)
    return;
  runner.deadline = end + OVERTIME * seconds;
  await investigateFault(explorer, trial);
  runner.deadline = end;
}

/** A draw that is changed until the kernel should take it, after inputs that test what it refuses. */
function nextInputs(explorer: Explorer, at: number): KernelInput[] {
  const { space, random, runner, refusals, faults } = explorer;
  const isEvery = (period: number): boolean => at % period === period - 1;
  const most = isEvery(EVERY.large) ? space.costs.most : space.costs.usual;
  const drawn = space.draw(random, most);
  // A rule that is too wide would leave inputs untested, and a refusal costs little.
  const doubts = refusals
    .filter(({ rule }) => rule.length > 0 && holds(rule, drawn))
    .slice(0, isEvery(EVERY.doubted) ? 1 : 0)
    .map(({ rule }) =>
      space.possible({
        ...space.kernel.base,
        ...Object.fromEntries(parametersIn(rule).map((each) => [each, drawn[each]])),
      }),
    );
  const input = explorer.steer(
    drawn,
    isEvery(EVERY.knownFault) ? refusals : [...refusals, ...faults],
  );
  const fresh = [...doubts, ...(input && costOf(input) <= 2 * most ? [input] : [])].filter(
    (each) => !runner.known(each),
  );
  return isEvery(EVERY.repeated) ? [...fresh, ...fresh.slice(-1)] : fresh;
}

/** Every failure and refusal gets a rule from the trials that there are. */
function explainTheRest(explorer: Explorer): void {
  for (const region of explorer.regions) if (!region.isFlaky) explorer.relearn(region);
  const rest = explorer.runner.trials.filter(
    (each): each is Failed | Refused => each.state !== 'passed',
  );
  for (const trial of rest.sort((a, b) => costOf(a.input) - costOf(b.input))) {
    if (!explorer.regions.some(({ typical }) => isAlike(typical, trial)))
      explorer.relearn(explorer.open(trial));
  }
  mergeChanceFaults(explorer);
}
