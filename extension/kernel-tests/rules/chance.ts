/** Whether extreme scores break a kernel may depend on the numbers drawn, and on no shape. */
import type { Trial } from '../runner';
import type { Explorer, Region } from './explorer';
import { holds, isSameRule } from './learn';

/** Where no exact rule explains such failures, they become one fault, whose rule names the scores. */
export function mergeChanceFaults(explorer: Explorer): void {
  const { faults, conditions, runner } = explorer;
  const isExtreme = ({ input }: Trial): boolean => input.values !== 'normal';
  const needsExtremes = (region: Region): boolean =>
    isExtreme(region.typical) &&
    !region.varies &&
    explorer
      .examplesFor(region)
      .alike.every((each) => isExtreme(each) || !holds(region.rule, each.input));
  const isExact = (region: Region): boolean => {
    const { alike, passing } = explorer.examplesFor(region);
    return (
      region.rule.some(({ topic }) => topic === 'values') &&
      !passing.some((input) => holds(region.rule, input)) &&
      alike.every((each) => !isExtreme(each) || explorer.regionOf(each))
    );
  };
  const extreme = faults.filter(
    (each) => each.typical.symptom.cause === 'values' && needsExtremes(each),
  );
  if (extreme.every(isExact)) return;
  const kept = extreme.find(({ typical }) => typical.symptom.phase === 'forward') ?? extreme[0];
  faults.splice(0, Infinity, ...faults.filter((each) => each === kept || !extreme.includes(each)));
  const failures = explorer
    .examplesFor(kept)
    .alike.filter((each) => isExtreme(each) && (explorer.regionOf(each) ?? kept) === kept);
  const common = conditions.filter((condition) =>
    [kept.typical, kept.smallest, ...failures].every(({ input }) => condition.holds(input)),
  );
  const rule = [
    ...common.filter((each) => each.topic !== 'values' && kept.rule.includes(each)),
    ...common
      .filter(({ topic }) => topic === 'values')
      .sort((a, b) => a.cost - b.cost)
      .slice(0, 1),
  ];
  if (!isSameRule(rule, kept.rule))
    Object.assign(kept, { rule, rivals: [rule], statedAt: runner.trials.length });
}
