/** Conditions on lengths, widths and counts. */
import {
  type KernelInput,
  type Parameter,
  sequenceLengths,
  type Side,
} from '../../../model/kernel-input';
import { configurationsOf, type Kernel, tilesOf } from '../../kernel';
import { about, type Condition, type NumberTest, type Stated } from './condition';

const POWERS = [2, 4, 8, 16, 32, 64, 128, 256];

export function sizeConditions(kernel: Kernel): Condition[] {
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
        ...tilesOf(kernel).flatMap(tileCountTests),
      ],
    ),
    ...widthConditions(kernel),
    ...countConditions(),
  ];
}

/** For a loop or a grid that ends by the other length. */
function tileCountTests(tile: number): Stated[] {
  const more = ({ queries, keys }: KernelInput): number =>
    Math.ceil(keys / tile) - Math.ceil(queries / tile);
  return [
    [`the keys take more tiles of ${tile} than the queries`, 1.3, (input) => more(input) > 0],
    [`the queries take more tiles of ${tile} than the keys`, 1.3, (input) => more(input) < 0],
  ];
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
