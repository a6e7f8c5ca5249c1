/** Rotary scores that do not depend on relative position alone, or that confuse positions. */
import { formatError, grouped } from '../../model/format';
import type { ExperimentIn } from '../read/experiments';
import { editAt } from './shared/edits';
import { type Account, changeFigures, forEachFailure, relatedTo } from './shared/experiments';
import { figure } from './shared/wording';

export const positionEncoding = forEachFailure(['positions'], (experiment) => {
  const { rotations = [], exchanges = [], tables = [], rounding, attention } = experiment;
  return {
    code: 'position-encoding',
    operation: rounding ?? (experiment.lacksSign ? exchanges.at(0) : undefined) ?? rotations.at(0),
    edit: rounding?.library ? undefined : editAt(rounding?.location, { kind: 'float32-positions' }),
    related: [
      ...rotations.flatMap((each) => relatedTo(each, 'A rotation.')),
      ...exchanges.flatMap((each) => relatedTo(each, 'Its channels are paired here.')),
      ...tables.flatMap((each) => relatedTo(each, 'Its angles are arranged here.')),
      ...relatedTo(attention, 'The attention.'),
    ],
    ...describe(experiment),
  };
});

function describe(
  experiment: ExperimentIn,
): Pick<Account, 'title' | 'message' | 'fix' | 'figures'> {
  const { fault, change = 0, length = 0, rounding } = experiment;
  if (fault === 'not-relative' || fault === 'one-sided') {
    const measured = `With the same query and key at every position, the score of a token with itself varies with its position by ${formatError(change)} of a typical score.`;
    const figures = changeFigures(experiment, 'spread of that score, over a typical score');
    return fault === 'one-sided'
      ? {
          title: 'only one of q and k is rotated',
          message: `only one of q and k is rotated, so scores depend on absolute position. ${measured}`,
          fix: 'Rotate both q and k, with the same angles.',
          figures,
        }
      : {
          title: 'rotary scores depend on absolute position',
          message: `rotary scores depend on absolute position, and not on distance alone. ${measured}`,
          fix: experiment.lacksSign
            ? 'Negate one channel of each pair when you exchange them: (a, b) becomes (-b, a).'
            : 'Give both channels of each pair one angle and opposite signs of its sine, the same for q and k. Neighbouring channels go with repeat_interleave(2), and halves with cat((angles, angles)).',
          figures,
        };
  }
  const figures = [figure('share of neighbouring positions', change, 'measured')];
  if (fault === 'no-positions') {
    return {
      title: 'every token has the same rotation',
      message: 'every token has the same rotation, so the scores do not depend on position at all.',
      fix: 'Check that the positions count upwards, and that the table lines up with the axis of positions and not that of heads.',
      figures,
    };
  }
  const what = fault === 'collision' ? 'have the same rotation' : 'are the wrong angle apart';
  return {
    title:
      fault === 'collision'
        ? 'distinct positions have the same rotation'
        : 'far positions have wrong angles',
    message: `${formatError(change)} of neighbouring positions ${what}, in a run of positions that ends at ${grouped(length)}.${rounding ? ` Positions or angles are held in ${rounding.dtype} here, which cannot tell them apart.` : ''}`,
    fix: rounding
      ? 'Compute positions and angles in float32, outside autocast, and cast only the cosines and sines.'
      : 'Keep positions distinct: divide them as floats, and compute the table in float32.',
    figures,
  };
}
