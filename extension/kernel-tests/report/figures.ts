/** The errors of a fault's smallest input, and how well its rule has done. */
import { counted, formatError, formatNumber } from '../../model/format';
import type { Figure } from '../../protocol/report';
import { TENSOR_NAMES } from '../../text/names';
import { RESULTS } from '../judge';
import type { Explorer } from '../rules/explorer';
import { holds } from '../rules/learn';
import type { Diagnosed } from './diagnosis';

export function errorFigures(wrong: Diagnosed['region']['smallest']['symptom']['wrong']): Figure[] {
  return RESULTS.flatMap((role): Figure[] => {
    const spread = wrong[role];
    if (!spread) return [];
    const { isNonfinite, distance, size } = spread;
    const name = TENSOR_NAMES[role];
    if (isNonfinite) return [{ label: `in ${name}`, value: 'NaN or Inf', basis: 'measured' }];
    return size > 1e-6 * distance
      ? [
          {
            label: `error of ${name} against float64`,
            value: formatError(distance / size),
            basis: 'replayed',
          },
        ]
      : [
          {
            label: `norm of ${name}, which should be 0`,
            value: formatNumber(distance),
            basis: 'replayed',
          },
        ];
  });
}

/** How the rule did on the inputs that were run after it was stated, and on all. */
export function testsOf(
  explorer: Explorer,
  group: Diagnosed[],
  takesTheRest: boolean,
): { sentences: string[]; figures: Figure[] } {
  const regions = group.map(({ region }) => region);
  if (regions[0].isFlaky) return { sentences: [], figures: [] };
  const statedAt = Math.max(...regions.map((each) => each.statedAt));
  const meets = ({ input }: { input: (typeof regions)[number]['smallest']['input'] }): boolean =>
    regions.some(({ rule }) => holds(rule, input));
  const { alike, unlike } = explorer.examplesFor(
    regions.reduce((a, b) => (explorer.faults.indexOf(b) < explorer.faults.indexOf(a) ? b : a)),
  );
  const [failing, exceptions] = [alike.filter(meets), unlike.filter(meets)];
  const passing = unlike.filter((each) => !meets(each));
  const rest = takesTheRest ? alike.filter((each) => !explorer.regionOf(each)) : [];
  const fresh = [...failing, ...passing].filter(({ id }) => id >= statedAt).length;
  const count = (label: string, value: number): Figure => ({ label, value, basis: 'measured' });
  return {
    sentences: [
      exceptions.length > 0
        ? `The rule is not exact: ${counted(exceptions.length, 'input')} met it and passed, and ${failing.length} failed.`
        : fresh > 0 && regions.every(({ isComplete }) => isComplete)
          ? `The rule predicted ${counted(fresh, 'fresh input')}.`
          : 'The sweep ended before this rule was tested on enough fresh inputs.',
      ...(rest.length > 0
        ? [`Outside it, ${counted(rest.length, 'other input')} failed in the same pass.`]
        : []),
    ],
    figures: [
      count('inputs meet the rule and fail', failing.length),
      count('inputs do not meet it and pass', passing.length),
    ],
  };
}

/** The worst head's error, as if it were spread over all heads. */
export function wholeErrorOf({
  input,
  symptom,
}: Diagnosed['region']['smallest']): number | undefined {
  const heads = input.batch * input.keyHeads * input.group;
  const errors = Object.values(symptom.wrong).map(
    ({ distance, size }) => distance / size / Math.sqrt(heads),
  );
  return errors.length > 0 && errors.every(Number.isFinite) ? Math.max(...errors) : undefined;
}
