/** The statements about an input that a rule is made of. */
import {
  INPUT_TENSORS,
  type InputTensor,
  type KernelInput,
  LAYOUT_PARAMETERS,
  LAYOUTS,
  type Parameter,
  placementOf,
  sequenceLengths,
  type Side,
} from '../../model/kernel-input';
import { differingAxes, isContiguous, type TensorLayout } from '../../model/strides';
import { describeValue, LAYOUT_WORDS } from '../../text/kernel-inputs';
import { TENSOR_NAMES } from '../../text/names';
import { configurationsOf, describeConfiguration, type Kernel, tilesOf } from '../kernel';
import { hasEmptyRow } from '../masks';
import type { Space } from '../space';

export interface Condition {
  text: string;
  parameters: Parameter[];
  /** Of rules that explain the same, the one with the least cost is stated. */
  cost: number;
  holds: (input: KernelInput) => boolean;
  topic: 'length' | 'width' | 'heads' | 'layout' | 'packing' | 'values' | 'empty row' | 'option';
  /** The tile size that it speaks of. */
  tile?: (input: KernelInput) => number;
}

type Stated = [text: string, cost: number, holds: (input: KernelInput) => boolean];
type NumberTest = [text: string, cost: number, holds: (value: number) => boolean];

const POWERS = [2, 4, 8, 16, 32, 64, 128, 256];

function about(topic: Condition['topic'], parameters: Parameter[], all: Stated[]): Condition[] {
  return all.map(([text, cost, holds]) => ({ text, cost, holds, topic, parameters }));
}

export function conditionsFor(space: Space): Condition[] {
  const { kernel, values } = space;
  return [
    ...(['keys', 'queries'] as const).flatMap((side) => lengthConditions(kernel, side)),
    ...about(
      'length',
      ['queries', 'keys'],
      [
        ['the query and key lengths differ', 1, ({ queries, keys }) => queries !== keys],
        ['there are more keys than queries', 1.05, ({ queries, keys }) => queries < keys],
        ['there are more queries than keys', 1.05, ({ queries, keys }) => queries > keys],
        ['the query and key lengths are equal', 1.3, ({ queries, keys }) => queries === keys],
        ['there are no more keys than queries', 1.3, ({ queries, keys }) => queries >= keys],
        ['there are no more queries than keys', 1.3, ({ queries, keys }) => queries <= keys],
      ],
    ),
    ...widthConditions(kernel),
    ...countConditions(),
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

function thresholds(limits: number[]): NumberTest[] {
  return limits.flatMap((limit): NumberTest[] => [
    [`is above ${limit}`, limit === 1 ? 0.9 : 1.05, (value) => value > limit],
    [limit === 1 ? 'is 1' : `is at most ${limit}`, 1.2, (value) => value <= limit],
    ...(limit > 2
      ? ([
          [`is below ${limit}`, 1.15, (value) => value < limit],
          [`is at least ${limit}`, 1.2, (value) => value >= limit],
        ] as NumberTest[])
      : []),
  ]);
}

function lengthConditions(kernel: Kernel, side: Side): Condition[] {
  const name = `the ${side === 'keys' ? 'key' : 'query'} length`;
  const some = (input: KernelInput, holds: (length: number) => boolean): boolean =>
    sequenceLengths(input, side).some((length) => length > 0 && holds(length));
  const known = tilesOf(kernel);
  const configurations = configurationsOf(kernel);
  const tuned = Object.keys(configurations.at(0) ?? {}).filter((each) =>
    configurations.every((settings) => known.includes(Number(settings[each]))),
  );
  const tiles = [
    ...[...new Set([...POWERS, ...known])].map((size) => ({
      text: String(size),
      extra: known.includes(size) ? 0 : 0.02,
      tile: (): number => size,
    })),
    ...tuned.map((each) => ({
      text: `${each} (${[...new Set(configurations.map((one) => Number(one[each])))].sort((a, b) => a - b).join(' or ')})`,
      extra: 0.03,
      tile: (input: KernelInput): number => Number(configurations[input.configuration][each]),
    })),
  ];
  const tests: [string, number, (length: number, tile: number) => boolean][] = [
    ['is not a multiple of', 1, (length, tile) => length % tile !== 0],
    ['is above', 1.03, (length, tile) => length > tile],
    ['is a multiple of', 1.25, (length, tile) => length % tile === 0],
    ['is one more than a multiple of', 1.25, (length, tile) => length % tile === 1],
    ['is below', 1.15, (length, tile) => length < tile],
    ['is at most', 1.2, (length, tile) => length <= tile],
    ['is at least', 1.2, (length, tile) => length >= tile],
  ];
  const others = thresholds([1, 48, 96, 192, 384].filter((each) => !known.includes(each)));
  return [
    ...tiles.flatMap(({ text, extra, tile }) =>
      tests.map(([words, cost, holds]): Condition => ({
        text: `${name} ${words} ${text}`,
        cost: cost + extra,
        holds: (input) => some(input, (length) => holds(length, tile(input))),
        parameters: /^\d+$/.test(text) ? [side] : [side, 'configuration'],
        topic: 'length',
        tile,
      })),
    ),
    ...about(
      'length',
      [side],
      others.map(([text, cost, holds]) => [`${name} ${text}`, cost, (input) => some(input, holds)]),
    ),
  ];
}

function widthConditions({ base }: Kernel): Condition[] {
  const tests: NumberTest[] = [
    ['is not a power of two', 1, (dim) => !Number.isInteger(Math.log2(dim))],
    [
      'is not a power of two from 16 up',
      1.05,
      (dim) => dim < 16 || !Number.isInteger(Math.log2(dim)),
    ],
    ...[2, 8, 16, 32, 64].map((by): NumberTest => [
      `is not a multiple of ${by}`,
      1.05,
      (dim) => dim % by !== 0,
    ]),
    ...thresholds([16, 32, 64, 128]),
    [`is not ${base.headDim}`, 1.1, (dim) => dim !== base.headDim],
    ...[16, 32, 64, 128, 256].map((one): NumberTest => [`is ${one}`, 1.3, (dim) => dim === one]),
  ];
  const names = { headDim: 'the head dimension', valueDim: 'the value dimension' };
  return [
    ...(['headDim', 'valueDim'] as const).flatMap((each) =>
      about(
        'width',
        [each],
        tests.map(([text, cost, holds]) => [
          `${names[each]} ${text}`,
          cost,
          (input) => holds(input[each]),
        ]),
      ),
    ),
    ...about(
      'width',
      ['headDim', 'valueDim'],
      [
        [
          'the head and value dimensions differ',
          1,
          ({ headDim, valueDim }) => headDim !== valueDim,
        ],
        [
          'the value dimension is above the head dimension',
          1.05,
          ({ headDim, valueDim }) => valueDim > headDim,
        ],
        [
          'the value dimension is below the head dimension',
          1.05,
          ({ headDim, valueDim }) => valueDim < headDim,
        ],
      ],
    ),
  ];
}

function countConditions(): Condition[] {
  const counts: [string, Parameter[], (input: KernelInput) => number][] = [
    ['the batch size', ['batch'], ({ batch }) => batch],
    ['the number of heads', ['keyHeads', 'group'], ({ keyHeads, group }) => keyHeads * group],
    ['the number of key heads', ['keyHeads'], ({ keyHeads }) => keyHeads],
    [
      'batch size times heads',
      ['batch', 'keyHeads', 'group'],
      (each) => each.batch * each.keyHeads * each.group,
    ],
  ];
  return [
    ...about(
      'heads',
      ['group'],
      [
        ['query heads share key heads', 0.95, ({ group }) => group > 1],
        ['no heads are grouped', 1.3, ({ group }) => group === 1],
        ['more than 2 query heads share a key head', 1.2, ({ group }) => group > 2],
        ['the size of a group of heads is not a power of two', 1.25, ({ group }) => group === 3],
      ],
    ),
    ...counts.flatMap(([name, parameters, count], at) =>
      about(
        'heads',
        parameters,
        thresholds([1, 2]).map(([text, cost, holds]) => [
          `${name} ${text}`,
          cost + 0.1 + at / 100,
          (input) => holds(count(input)),
        ]),
      ),
    ),
    ...about(
      'heads',
      ['batch', 'keyHeads', 'group'],
      [
        [
          'the batch size and the number of heads differ',
          1.35,
          (each) => each.batch !== each.keyHeads * each.group,
        ],
      ],
    ),
  ];
}

function layoutConditions(kernel: Kernel): Condition[] {
  const cache = new WeakMap<KernelInput, Partial<Record<InputTensor, TensorLayout>>>();
  const placed = (input: KernelInput, tensor: InputTensor): TensorLayout => {
    const known = cache.get(input) ?? {};
    cache.set(input, known);
    return (known[tensor] ??= placementOf(input, kernel, tensor));
  };
  const [sequence, head] = ['s', 'h'].map((letter) => kernel.axes.indexOf(letter));
  const own = INPUT_TENSORS.flatMap((tensor) => {
    const [name, parameter] = [TENSOR_NAMES[tensor], LAYOUT_PARAMETERS[tensor]];
    const test = (holds: (placement: TensorLayout) => boolean) => (input: KernelInput) =>
      holds(placed(input, tensor));
    const isStepped = ({ shape, strides }: TensorLayout, axis: number, step: number): boolean =>
      shape[axis] > 1 && strides[axis] !== step;
    return about(
      'layout',
      [parameter],
      [
        [`${name} is not contiguous`, 1, test((each) => !isContiguous(each))],
        [`${name}'s last stride is not 1`, 1.05, test(({ strides }) => strides.at(-1) !== 1)],
        [
          `${name}'s stride along the sequence is not that of a contiguous tensor`,
          1.12,
          test((each) =>
            isStepped(
              each,
              sequence,
              each.shape.slice(sequence + 1).reduce((a, b) => a * b, 1),
            ),
          ),
        ],
        [
          `one head of ${name} is not contiguous`,
          1.15,
          test(
            (each) =>
              each.strides.at(-1) !== 1 || isStepped(each, sequence, each.shape.at(-1) ?? 1),
          ),
        ],
        [
          `${name}'s stride between heads is not that of a contiguous tensor`,
          1.12,
          test(
            (each) =>
              head >= 0 &&
              isStepped(
                each,
                head,
                each.shape.slice(head + 1).reduce((a, b) => a * b, 1),
              ),
          ),
        ],
        [
          `${name}'s batch stride is not that of a contiguous tensor`,
          1.12,
          test((each) =>
            isStepped(
              each,
              0,
              each.shape.slice(1).reduce((a, b) => a * b, 1),
            ),
          ),
        ],
        [
          `${name}'s batch stride is not its number of heads times their stride`,
          1.15,
          test((each) => head > 0 && isStepped(each, 0, each.shape[head] * each.strides[head])),
        ],
        [`${name} is not expanded`, 1.4, (input) => input[parameter] !== 'expanded'],
        ...LAYOUTS.slice(1).map((layout): Stated => [
          `${name} ${LAYOUT_WORDS[layout]}`,
          1.1,
          (input) => input[parameter] === layout,
        ]),
      ],
    );
  });
  const pairs = [
    ['k', 'v'],
    ['q', 'k'],
    ['q', 'v'],
    ['q', 'gradOut'],
  ] as const;
  return [
    ...own,
    ...pairs.flatMap(([one, other]) => {
      const differing = (input: KernelInput): number[] => {
        const [a, b] = [placed(input, one), placed(input, other)];
        return a.shape.length === b.shape.length
          ? [...differingAxes(a, b.strides), ...differingAxes(b, a.strides)]
          : [];
      };
      const names = `${TENSOR_NAMES[one]} and ${TENSOR_NAMES[other]}`;
      return about(
        'layout',
        [LAYOUT_PARAMETERS[one], LAYOUT_PARAMETERS[other], 'valueDim'],
        [
          [`${names} have different strides`, 1.08, (input) => differing(input).length > 0],
          [
            `${names} have different strides along the sequence`,
            1.14,
            (input) => differing(input).includes(sequence),
          ],
          [
            `${names} have different strides between heads`,
            1.14,
            (input) => differing(input).includes(head),
          ],
          [`${names} have different batch strides`, 1.14, (input) => differing(input).includes(0)],
        ],
      );
    }),
  ];
}

function configurationConditions(kernel: Kernel): Condition[] {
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

function optionConditions({ values, kernel: { base } }: Space): Condition[] {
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
      [
        [
          'the window is shorter than the sequence',
          1,
          (each) => each.window > 0 && each.window < Math.max(each.queries, each.keys),
        ],
      ],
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
