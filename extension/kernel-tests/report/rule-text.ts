/** A rule, and the part of a result that it spoils, in words. */
import { listed } from '../../model/format';
import type { KernelInput } from '../../model/kernel-input';
import { groupBy } from '../../model/group-by';
import type { ResultName } from '../../protocol/kernel-tests';
import { wrongIn } from '../judge';
import { tilesOf } from '../kernel';
import type { Explorer, Failed, Region } from '../rules/explorer';
import { holds, type Rule } from '../rules/learn';

/** For several rules, any one of which is enough. */
export function describeRules(explorer: Explorer, rules: Rule[]): string {
  if (rules.some(({ length }) => length === 0)) {
    const hasPassed = explorer.runner.trials.some(({ state }) => state === 'passed');
    return `for ${hasPassed ? 'nearly ' : ''}every input`;
  }
  const isTied = explorer.runner.trials.every(
    ({ state, input }) => state === 'refused' || input.queries === input.keys,
  );
  const clauses = withoutRedundant(explorer, rules).map((rule) => {
    const texts = rule
      .toSorted((a, b) => Number(/above 1$/.test(a.text)) - Number(/above 1$/.test(b.text)))
      .map(({ text }) =>
        isTied ? text.replace(/^the (key|query) length is/, 'the length is') : text,
      );
    // "The length is above 64 and is not a multiple of 64" names its subject once.
    const bySubject = groupBy(
      [...new Set(texts)],
      (text) => /^the [\w ]+? (?=is )/.exec(text)?.[0] ?? text,
    );
    return listed(
      [...bySubject].map(([subject, all]) =>
        all.map((text, at) => (at > 0 ? text.slice(subject.length) : text)).join(' and '),
      ),
    );
  });
  return `when ${[...new Set(clauses)].join(', or when ')}`;
}

/** Such as "in the last tile only", where that holds for every failure and tells some rows apart. */
export function describeSpread(
  explorer: Explorer,
  { rule, typical }: Region,
  failures: Failed[],
): string | undefined {
  const role = wrongIn(failures[0].symptom).at(0);
  const spreads = failures.flatMap(({ input, symptom }) => {
    const spread = role && symptom.wrong[role];
    // With other rounding, rows that are right may look wrong.
    const isAsSharp = input.dtype === typical.input.dtype && input.values === typical.input.values;
    return spread && spread.rows.length > 0 && isAsSharp
      ? [{ ...spread, input, length: lengthOf(input, role) }]
      : [];
  });
  type Each = (typeof spreads)[number];
  const isAlways = (
    among: Each[],
    isTrue: (each: Each) => boolean,
    tells: (each: Each) => boolean,
  ): boolean => among.filter(tells).length >= 2 && among.every(isTrue);
  const dense = spreads.filter(({ input }) => ['none', 'one'].includes(input.packing));
  const ruled = rule.flatMap(({ tile }) => tile ?? []);
  const known = tilesOf(explorer.space.kernel).map((size) => (): number => size);
  for (const tile of [...ruled, ...known] as ((input: KernelInput) => number)[]) {
    const hasSeveral = ({ input, length }: Each): boolean =>
      length > tile(input) && tile(input) >= 8;
    const lastStart = ({ input, length }: Each): number =>
      length - 1 - ((length - 1) % tile(input));
    const sparesFirst = isAlways(dense, ({ rows, input }) => rows[0][0] >= tile(input), hasSeveral);
    // Of two tiles, the last is also every tile but the first.
    const tellsLast = !sparesFirst || dense.some((each) => lastStart(each) > tile(each.input));
    if (tellsLast && isAlways(dense, (each) => each.rows[0][0] >= lastStart(each), hasSeveral))
      return 'in the last tile only';
    if (isAlways(dense, ({ rows, input }) => (rows.at(-1)?.[1] ?? 0) < tile(input), hasSeveral))
      return 'in the first tile only';
    if (sparesFirst) return 'never in the first tile';
  }
  if (
    isAlways(
      spreads,
      ({ rows, input }) =>
        input.packing === 'unused rows' && rows[0][0] >= lengthOf(input, role ?? 'out'),
      () => true,
    )
  )
    return 'in those rows only';
  if (
    isAlways(
      spreads,
      ({ heads }) => heads.every(({ sample }) => sample > 0),
      () => true,
    )
  )
    return 'never in the first sample';
  if (
    isAlways(
      spreads,
      ({ heads }) => heads.every(({ sample, head }) => sample + head > 0),
      () => true,
    )
  )
    return 'never in the first head';
  const column = Math.min(...spreads.map(({ firstColumn }) => firstColumn));
  return spreads.length >= 2 && column >= 8 ? `from column ${column} on` : undefined;
}

function lengthOf({ queries, keys }: KernelInput, role: ResultName): number {
  return role === 'dk' || role === 'dv' ? keys : queries;
}

/** Leaves out each rule that holds for no trial which the others miss. */
function withoutRedundant({ runner }: Explorer, rules: Rule[]): Rule[] {
  const extentOf = (rule: Rule): KernelInput[] =>
    runner.trials.map(({ input }) => input).filter((input) => holds(rule, input));
  return rules
    .toSorted((a, b) => extentOf(a).length - extentOf(b).length)
    .reduce((kept, rule) => {
      const others = kept.filter((each) => each !== rule);
      return extentOf(rule).every((input) => others.some((each) => holds(each, input)))
        ? others
        : kept;
    }, rules);
}
