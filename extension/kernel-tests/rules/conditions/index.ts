/** Every condition that can tell this kernel's inputs apart. */
import { hasEmptyRow } from '../../masks';
import type { Space } from '../../space';
import { about, type Condition } from './condition';
import { layoutConditions } from './layouts';
import { configurationConditions, optionConditions } from './options';
import { sizeConditions } from './sizes';

export type { Condition };

export function conditionsFor(space: Space): Condition[] {
  const { kernel, values } = space;
  return [
    ...sizeConditions(kernel),
    ...layoutConditions(kernel),
    ...configurationConditions(kernel),
    ...optionConditions(space),
    ...about(
      'empty row',
      ['mask', 'causal', 'window', 'queries', 'keys'],
      [['a query has no key to attend to', 0.95, (input) => hasEmptyRow(kernel, input)]],
    ),
  ].filter(({ parameters }) => parameters.some((each) => values[each].length > 1));
}
