/** What a sweep knows so far: its trials, and a rule for each fault and each refusal. */
import type { KernelInput } from '../../model/kernel-input';
import type { Symptom } from '../judge';
import type { Random } from '../random';
import type { Runner, Trial } from '../runner';
import type { Space } from '../space';
import { type Condition, conditionsFor } from './conditions';
import { type Examples, holds, isSameRule, learn, parametersIn, type Rule } from './learn';

export type Failed = Trial & { state: 'failed' };
export type Refused = Trial & { state: 'refused' };

/** Inputs that fail, or are refused, for one reason. */
export interface Region<T extends Trial = Trial> {
  /** The one that differs least from the base input, and the smallest. */
  typical: T;
  smallest: T;
  rule: Rule;
  /** The rules that explain the trials as well, with `rule` first. */
  rivals: Rule[];
  /** The number of trials when the rule last changed. Later ones have tested it. */
  statedAt: number;
  /** Every step of shrinking it and testing its rule was made. */
  isComplete?: boolean;
  /** One input has given different results. */
  varies?: boolean;
  /** One input has both passed and failed, so no rule can be stated. */
  isFlaky?: boolean;
}

const REDRAWS = 60;

export class Explorer {
  readonly faults: Region<Failed>[] = [];
  readonly refusals: Region<Refused>[] = [];

  readonly conditions: Condition[];

  constructor(
    readonly runner: Runner,
    readonly space: Space,
    readonly random: Random,
  ) {
    this.conditions = conditionsFor(space).map(remembering);
  }

  get regions(): Region[] {
    return [...this.faults, ...this.refusals];
  }

  open(trial: Failed | Refused): Region {
    const region = { typical: trial, smallest: trial, rule: [], rivals: [], statedAt: 0 };
    (trial.state === 'failed' ? this.faults : this.refusals).push(region as never);
    return region;
  }

  /** The region whose rule and symptom a trial has. */
  regionOf(trial: Trial): Region | undefined {
    return this.regions.find(
      (each) => isAlike(each.typical, trial) && holds(each.rule, trial.input),
    );
  }

  examplesFor(region: Region): Examples & Record<'alike' | 'unlike', Trial[]> {
    const { typical, smallest } = region;
    const alike = this.runner.trials.filter((each) => {
      const owner = isAlike(typical, each) && this.regionOf(each);
      return (
        owner !== false && (!owner || this.regions.indexOf(owner) >= this.regions.indexOf(region))
      );
    });
    const unlike = this.runner.trials.filter((each) => rulesOut(typical, each));
    return {
      alike,
      unlike,
      anchors: [typical.input, smallest.input],
      failing: alike.map(({ input }) => input),
      passing: unlike.map(({ input }) => input),
    };
  }

  relearn(region: Region): void {
    const rivals = learn(this.conditions, this.examplesFor(region));
    if (region.rivals.length === 0 || !isSameRule(rivals[0], region.rule))
      region.statedAt = this.runner.trials.length;
    Object.assign(region, { rule: rivals[0], rivals });
  }

  /** Changes an input until no rule of these regions holds for it, and `isWanted` does. */
  steer(
    given: KernelInput,
    avoided: Region[],
    wanted?: {
      parameters: ReturnType<typeof parametersIn>;
      holds: (input: KernelInput) => boolean;
    },
  ): KernelInput | undefined {
    let input = given;
    for (let round = 0; round < REDRAWS; round++) {
      const met = avoided.find(({ rule }) => rule.length > 0 && holds(rule, input));
      if (!met && (!wanted || wanted.holds(input))) return input;
      input = this.space.redraw(
        input,
        met ? parametersIn(met.rule) : (wanted?.parameters ?? []),
        this.random,
      );
    }
    return undefined;
  }
}

/** Learning asks the same of the same inputs thousands of times. */
function remembering(condition: Condition): Condition {
  const known = new WeakMap<KernelInput, boolean>();
  return {
    ...condition,
    holds(input) {
      const answer = known.get(input) ?? condition.holds(input);
      known.set(input, answer);
      return answer;
    },
  };
}

/** A wrong address shows as wrong values in one input and as a read out of bounds in another. */
function kindOf({ cause }: Symptom): string {
  return ['values', 'out-of-bounds', 'crash'].includes(cause) ? 'values' : cause;
}

/** Whether two trials may have the same cause. */
export function isAlike(one: Trial, other: Trial): boolean {
  if (one.state === 'refused' && other.state === 'refused') {
    const [a, b] = [one.raised, other.raised];
    return a.phase === b.phase && a.type === b.type && a.location?.line === b.location?.line;
  }
  if (one.state !== 'failed' || other.state !== 'failed') return false;
  return one.symptom.phase === other.symptom.phase && kindOf(one.symptom) === kindOf(other.symptom);
}

/** Whether a trial shows that its input is free of what `typical` has. */
function rulesOut(typical: Trial, trial: Trial): boolean {
  const phaseOf = (each: Trial): string | undefined =>
    each.state === 'failed'
      ? each.symptom.phase
      : each.state === 'refused'
        ? each.raised.phase
        : undefined;
  const wentFurther =
    trial.state === 'passed' || (phaseOf(typical) === 'forward' && phaseOf(trial) === 'backward');
  if (typical.state === 'refused')
    return (
      wentFurther ||
      (trial.state === 'failed' &&
        (trial.symptom.cause === 'raised' || !(trial.reply.raised ?? trial.reply.ended)))
    );
  // Coarser rounding can hide a small error. Where one key has all the weight, most errors vanish.
  const [own, other] = [typical.input, trial.input];
  const isCoarser = other.dtype !== own.dtype && other.dtype !== 'float32';
  const isOneHot =
    ![own.values, 'normal'].includes(other.values) || (other.keys === 1 && own.keys > 1);
  return wentFurther && !isCoarser && !isOneHot;
}
