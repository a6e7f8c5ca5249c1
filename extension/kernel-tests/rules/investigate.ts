/** Turns one failure or refusal into a rule: shrinks it, tells rival rules apart, and tests one. */
import type { KernelInput } from '../../model/kernel-input';
import { wrongIn } from '../judge';
import { costOf, keyOf, type Trial } from '../runner';
import type { Explorer, Failed, Refused, Region } from './explorer';
import { holds, parametersIn, type Rule } from './learn';
import { type Attempt, minimise, simplify } from './shrink';

const MOST_SPLITS = { fault: 22, refusal: 10 };
const MOST_RIVALS = 80;
const MOST_REFUSALS = 24;
const ROUNDS = 5;
/** Sums in another order move an error by less than this share of it. */
const REORDERING = 0.05;
/** Of inputs that should fail, and as many that should pass. */
const FRESH = { interpreted: 5, compiled: 12, refusal: 3 };

export async function investigateRefusal(explorer: Explorer, trial: Refused): Promise<void> {
  if (explorer.refusals.length >= MOST_REFUSALS || explorer.regionOf(trial)) return;
  const region = explorer.open(trial);
  const attempt: Attempt = (input) => explorer.runner.run(explorer.space.kernel, input);
  await simplify(explorer, region, attempt);
  await split(explorer, region, attempt, MOST_SPLITS.refusal);
  if (!(await survivesFreshInputs(explorer, region, attempt)))
    await split(explorer, region, attempt, MOST_SPLITS.refusal);
  region.isComplete = true;
}

export async function investigateFault(explorer: Explorer, trial: Failed): Promise<void> {
  const { runner, space } = explorer;
  const region = explorer.open(trial);
  const attempt: Attempt = async (input) => {
    const tried = await runner.run(space.kernel, input);
    if (tried.state === 'refused') await investigateRefusal(explorer, tried);
    return tried;
  };
  Object.assign(region, await repeat(explorer, trial));
  if (region.isFlaky) return;
  await simplify(explorer, region, attempt);
  // What was left of it may be a fault that is known.
  if (
    explorer.faults.some((each) => each !== region && explorer.regionOf(region.typical) === each)
  ) {
    explorer.faults.splice(explorer.faults.indexOf(region as Region<Failed>), 1);
    return;
  }
  for (let round = 0; round < ROUNDS && !region.isComplete; round++) {
    await split(explorer, region, attempt, MOST_SPLITS.fault / (round > 0 ? 3 : 1));
    await minimise(explorer, region, attempt);
    explorer.relearn(region);
    region.isComplete = await survivesFreshInputs(explorer, region, attempt);
  }
  region.isComplete = true;
}

/** Runs it again, unless this was its second run. */
async function repeat(
  { runner, space }: Explorer,
  trial: Failed,
): Promise<Pick<Region, 'isFlaky' | 'varies'>> {
  if (trial.symptom.cause !== 'values') return {};
  const first = runner.known(trial.input);
  const other = first === trial ? (await runner.runAll(space.kernel, [trial.input]))[0] : first;
  if (other?.state === 'passed') return { isFlaky: true, varies: true };
  if (other?.state !== 'failed') return {};
  const [role] = wrongIn(trial.symptom);
  const [one, again] = [trial, other].map(({ symptom }) => symptom.wrong[role]);
  const differs = (sum: number, at: number): boolean =>
    Math.abs(sum - (again?.checksums[at] ?? 0)) > REORDERING * (one?.distance ?? 0);
  return { varies: one?.checksums.some(differs) };
}

/** Runs the inputs on which the rules that fit so far disagree most, until they no longer do. */
async function split(
  explorer: Explorer,
  region: Region,
  attempt: Attempt,
  most: number,
): Promise<void> {
  const candidates = candidatesAround(explorer, region);
  for (let count = 0; ; count++) {
    explorer.relearn(region);
    const rivals = region.rivals.slice(0, MOST_RIVALS);
    const others = explorer.regions.filter((each) => each !== region && each.rule.length > 0);
    const ranked = candidates
      .filter(
        (input) => !explorer.runner.known(input) && !others.some(({ rule }) => holds(rule, input)),
      )
      .map((input) => {
        const agreeing = rivals.filter((rule) => holds(rule, input)).length;
        return {
          input,
          worth: Math.min(agreeing, rivals.length - agreeing) / Math.sqrt(costOf(input)),
        };
      });
    const best = ranked.reduce((a, b) => (b.worth > a.worth ? b : a), {
      input: region.typical.input,
      worth: 0,
    });
    if (best.worth === 0 || count >= most) return;
    await attempt(best.input);
  }
}

function candidatesAround(
  { space, random }: Explorer,
  { typical, smallest }: Region,
): KernelInput[] {
  const near = [typical, smallest].flatMap(({ input }) => space.neighboursOf(input));
  const further = Array.from({ length: 400 }, () => {
    const move = random.pick(space.moves);
    return space.possible(
      space.moved(random.pick(near), move, random.pick<unknown>(space.values[move[0]])),
    );
  });
  const distinct = new Map([...near, ...further].map((input) => [keyOf(input), input]));
  const most = Math.max(space.costs.most, 2 * costOf(typical.input));
  // With another dtype or other values, a pass would say nothing.
  return [...distinct.values()].filter(
    (input) =>
      costOf(input) <= most &&
      (typical.state === 'refused' ||
        ([typical.input.dtype, 'float32'].includes(input.dtype) &&
          [typical.input.values, 'normal'].includes(input.values)) ||
        typical.input.dtype !== space.kernel.base.dtype ||
        typical.input.values !== 'normal'),
  );
}

/** Random inputs that meet the rule, and others that miss one of its conditions. */
async function survivesFreshInputs(
  explorer: Explorer,
  region: Region,
  attempt: Attempt,
): Promise<boolean> {
  const { space, random, runner } = explorer;
  const { rule, typical } = region;
  const count =
    typical.state === 'refused'
      ? FRESH.refusal
      : FRESH[space.kernel.triton?.isInterpreted ? 'interpreted' : 'compiled'];
  const { dtype, values } = typical.input;
  const parameters = parametersIn(rule);
  const freshWhere = (isWanted: (input: KernelInput) => boolean): KernelInput | undefined => {
    const most = Math.max(space.costs.usual, 2 * costOf(typical.input));
    for (let draws = 0; draws < 20; draws++) {
      const drawn = space.possible({
        ...space.draw(random, space.costs.usual / 1.5),
        dtype,
        values,
      });
      const others = explorer.regions.filter((each) => each !== region);
      const input = explorer.steer(drawn, others, { parameters, holds: isWanted });
      if (input && costOf(input) <= most && !runner.known(input)) return input;
    }
    return undefined;
  };
  const missesOnly = (left: Rule[number]) => (input: KernelInput) =>
    rule.every((each) => each.holds(input) === (each !== left));
  for (let at = 0; at < count; at++) {
    const wanted = [
      (input: KernelInput) => holds(rule, input),
      ...(rule.length > 0 ? [missesOnly(rule[at % rule.length])] : []),
    ];
    for (const input of wanted.flatMap((each) => freshWhere(each) ?? [])) {
      if (isSurprise(explorer, region, await attempt(input))) explorer.relearn(region);
      if (region.rule !== rule && region.statedAt === runner.trials.length) return false;
    }
  }
  return true;
}

export function isSurprise(explorer: Explorer, region: Region, trial: Trial): boolean {
  const { alike, unlike } = explorer.examplesFor(region);
  return (holds(region.rule, trial.input) ? unlike : alike).includes(trial);
}
