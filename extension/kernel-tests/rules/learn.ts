/** Finds the shortest conjunction of conditions that holds where a kernel fails, and not elsewhere. */
import type { KernelInput, Parameter } from '../../model/kernel-input';
import type { Condition } from './conditions';

export type Rule = Condition[];

export interface Examples {
  /** The rule must hold for these. */
  anchors: KernelInput[];
  /** Some of these may be another fault's. */
  failing: KernelInput[];
  passing: KernelInput[];
}

interface Candidate {
  rule: Rule;
  /** The examples that it covers, by their indices. */
  failing: number[];
  passing: number[];
  /** For each failing input that it covers. */
  gain: number;
}

const MOST_CONDITIONS = 4;
const BEAM = 24;
/** A condition is worth adding to exclude one passing input, if it loses next to no failing ones. */
const PRICES = { passing: 1.7, condition: 1.2 };
/** For all failing inputs together, so that a longer rule cannot win by covering another fault's. */
const MOST_GAIN = 6;

export function holds(rule: Rule, input: KernelInput): boolean {
  return rule.every((condition) => condition.holds(input));
}

export function parametersIn(rule: Rule): Parameter[] {
  return [...new Set(rule.flatMap(({ parameters }) => parameters))];
}

export function isSameRule(one: Rule, other: Rule): boolean {
  return one.length === other.length && one.every((each) => other.includes(each));
}

/** The best rule first, then the others that explain as much and are about as short. */
export function learn(conditions: Condition[], { anchors, failing, passing }: Examples): Rule[] {
  const usable = conditions.filter((each) => anchors.every(each.holds));
  // The search asks the same of each condition and example thousands of times.
  const examples = [...failing, ...passing];
  const answers = new Map(usable.map((each) => [each, examples.map((input) => each.holds(input))]));
  const ranks = new Map(usable.map((each, at) => [each, at]));
  const rankOf = (condition: Condition): number => ranks.get(condition) ?? 0;
  const start: Candidate = {
    rule: [],
    failing: [...failing.keys()],
    passing: passing.map((_, at) => failing.length + at),
    gain: Math.min(1, MOST_GAIN / failing.length),
  };
  const narrowed = (from: Candidate, condition: Condition): Candidate => {
    const answer = answers.get(condition) ?? [];
    return {
      rule: [...from.rule, condition].sort((a, b) => rankOf(a) - rankOf(b)),
      failing: from.failing.filter((at) => answer[at]),
      passing: from.passing.filter((at) => answer[at]),
      gain: from.gain,
    };
  };
  const found = new Map([['', start]]);
  const add = (from: Candidate): Candidate[] =>
    [...answers]
      .filter(([, answer]) => !from.passing.every((at) => answer[at]))
      .map(([condition]) => narrowed(from, condition))
      .filter((each) => {
        const key = each.rule.map(({ text }) => text).join();
        return !found.has(key) && found.set(key, each);
      });
  let [open, best] = [[start], start];
  for (let size = 0; size < MOST_CONDITIONS; size++) {
    const next = open.flatMap(add);
    best = next.reduce(better, best);
    open = next
      .filter((each) => each.passing.length > 0 && boundOf(each) > scoreOf(best))
      .sort((a, b) => promiseOf(b) - promiseOf(a))
      .slice(0, BEAM);
  }
  // The beam may have dropped a rule that differs from the best in one condition.
  for (const left of best.rule)
    best = add(best.rule.filter((each) => each !== left).reduce(narrowed, start)).reduce(
      better,
      best,
    );
  const rivals = [...found.values()].filter(
    (each) =>
      each !== best &&
      each.failing.length >= best.failing.length &&
      scoreOf(each) > scoreOf(best) - 0.6,
  );
  return [best, ...rivals.sort((a, b) => scoreOf(b) - scoreOf(a))].map(({ rule }) => rule);
}

function better(one: Candidate, other: Candidate): Candidate {
  return scoreOf(other) > scoreOf(one) + 1e-9 ? other : one;
}

function scoreOf({ rule, failing, passing, gain }: Candidate): number {
  const cost = rule.reduce((sum, each) => sum + each.cost, 0);
  return gain * failing.length - PRICES.passing * passing.length - PRICES.condition * cost;
}

/** The most that it can score with one more condition, with room for a rival. */
function boundOf(candidate: Candidate): number {
  return scoreOf({ ...candidate, passing: [] }) - 0.4;
}

function promiseOf({ failing, passing }: Candidate): number {
  return failing.length ** 3 / (failing.length + passing.length);
}
