/** Conditions on options, values and autotune configurations. */
import { type KernelInput, type Parameter, sequenceLengths } from '../../../model/kernel-input';
import { describeValue } from '../../../text/kernel-inputs';
import { configurationsOf, describeConfiguration, type Kernel } from '../../kernel';
import { windowHidesKey } from '../../masks';
import type { Space } from '../../space';
import { about, type Condition, type Stated } from './condition';

export function configurationConditions(kernel: Kernel): Condition[] {
  const all = configurationsOf(kernel);
  const names = Object.keys(all.at(0) ?? {});
  const where = (holds: (settings: Record<string, unknown>) => boolean) => (input: KernelInput) =>
    holds(all[input.configuration]);
  return about(
    'option',
    ['configuration'],
    [
      ...all.map((one): Stated => [
        `the autotuner picks ${describeConfiguration(one)}`,
        1,
        where((each) => each === one),
      ]),
      ...names.flatMap((name) =>
        [...new Set(all.map((each) => each[name]))].flatMap((value): Stated[] => [
          [
            `the autotuner picks ${name}=${String(value)}`,
            1.02,
            where((each) => each[name] === value),
          ],
          [
            `the autotuner picks a ${name} other than ${String(value)}`,
            1.2,
            where((each) => each[name] !== value),
          ],
        ]),
      ),
      ...names.flatMap((one) =>
        names
          .filter((other) => other !== one)
          .flatMap((other): Stated[] => [
            [
              `the autotuner picks a ${one} above ${other}`,
              1.05,
              where((each) => Number(each[one]) > Number(each[other])),
            ],
            [
              `the autotuner picks a ${one} other than ${other}`,
              1.06,
              where((each) => each[one] !== each[other]),
            ],
          ]),
      ),
    ],
  );
}

export function optionConditions({ values, kernel }: Space): Condition[] {
  const { base } = kernel;
  const isAny = (parameter: Parameter, cost: number): Stated[] =>
    values[parameter].map((value) => [
      describeValue(parameter, value),
      value === base[parameter] ? cost + 0.1 : cost,
      (input) => input[parameter] === value,
    ]);
  const several = ['equal', 'uneven', 'empty'];
  return [
    ...(['causal', 'scale', 'bias', 'dtype', 'mask', 'maskLayout'] as const).flatMap((each) =>
      about('option', [each], isAny(each, each.startsWith('mask') ? 1.1 : 1)),
    ),
    ...about(
      'option',
      ['dtype'],
      [['the dtype has 16 bits', 1.05, ({ dtype }) => dtype !== 'float32']],
    ),
    ...about('option', ['mask'], [['there is a mask', 1, ({ mask }) => mask !== 'none']]),
    ...about(
      'option',
      ['maskLayout', 'keyHeads', 'group'],
      [
        [
          'the mask or bias differs between heads',
          1.15,
          (each) =>
            ['full', 'column-major'].includes(each.maskLayout) && each.keyHeads * each.group > 1,
        ],
      ],
    ),
    ...about(
      'option',
      ['maskLayout', 'batch'],
      [
        [
          'the mask or bias differs between samples',
          1.15,
          (each) => each.maskLayout !== 'expanded' && each.batch > 1,
        ],
      ],
    ),
    ...about('option', ['softCap'], [['there is a soft cap', 1, ({ softCap }) => softCap > 0]]),
    ...about(
      'option',
      ['window'],
      [
        ['there is a window', 1.02, ({ window }) => window > 0],
        ['there is no window', 1.3, ({ window }) => window === 0],
        ...[16, 32, 64].map((by): Stated => [
          `the window is not a multiple of ${by}`,
          1.1,
          ({ window }) => window % by !== 0,
        ]),
        ...[16, 32, 64].map((size): Stated => [
          `the window is above ${size}`,
          1.15,
          ({ window }) => window > size,
        ]),
      ],
    ),
    ...about(
      'option',
      ['window', 'queries', 'keys'],
      [['the window hides a key', 1, (each) => each.window > 0 && windowHidesKey(kernel, each)]],
    ),
    ...about(
      'packing',
      ['packing'],
      [
        ['sequences are packed', 1.02, ({ packing }) => packing !== 'none'],
        ['several sequences are packed', 1, ({ packing }) => several.includes(packing)],
        [
          'packed sequences differ in length',
          1.05,
          (each) => new Set(sequenceLengths(each, 'keys')).size > 1,
        ],
        ...isAny('packing', 1.1),
      ],
    ),
    ...about(
      'values',
      ['values'],
      [['scores are far from 0', 1.05, (each) => each.values !== 'normal'], ...isAny('values', 1)],
    ),
  ];
}
