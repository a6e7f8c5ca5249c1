/** The inputs that a kernel can be given, and random draws from them. */
import {
  INPUT_DTYPES,
  INPUT_TENSORS,
  isPlain,
  type KernelInput,
  LAYOUT_PARAMETERS,
  LAYOUTS,
  MASKS,
  PACKINGS,
  type Parameter,
  placementOf,
  VALUES,
} from '../model/kernel-input';
import type { SKIPPABLE } from './comment';
import { argumentFor, configurationsOf, type Kernel, tilesOf, windowFormOf } from './kernel';
import { hasEmptyRow, isByKey } from './masks';
import type { Random } from './random';
import { costOf } from './runner';

type Values = { [P in Parameter]: KernelInput[P][] };

/** Parameters that take one value together. Many kernels refuse unequal lengths or widths. */
export type Move = Parameter[];

export const LENGTHS: Move = ['queries', 'keys'];
export const WIDTHS: Move = ['headDim', 'valueDim'];

const USUAL_TILES = [16, 32, 64, 128];
const OTHER_LENGTHS = [1, 2, 3, 8, 24, 48, 96, 97, 113, 192, 256, 257];
/** Triton's interpreter would take seconds over each of these. */
const LONG_LENGTHS = [200, 255, 384, 511, 512, 513];
const HEAD_DIMS = [8, 16, 24, 32, 40, 48, 59, 64, 80, 96, 128, 256];
const WINDOWS = [2, 7, 16, 17, 32, 33, 64, 100];
/** How often a draw leaves the base input's value. */
const CHANCES: Partial<Record<Parameter, number>> = {
  batch: 0.45,
  keyHeads: 0.5,
  causal: 0.5,
  configuration: 0.6,
  maskLayout: 0.6,
  dtype: 0.25,
  values: 0.25,
};
const USUAL_CHANCE = 0.33;

export class Space {
  readonly values: Values;
  readonly moves: Move[];
  /** Of inputs that are drawn: what most stay under, and what all do. */
  readonly costs: { usual: number; most: number };

  constructor(readonly kernel: Kernel) {
    this.values = valuesFor(kernel);
    const single = (Object.keys(this.values) as Parameter[]).map((each) => [each]);
    this.moves = [LENGTHS, WIDTHS, ...single].filter(([first]) => this.values[first].length > 1);
    const usual = Math.max(kernel.triton?.isInterpreted ? 36 : 100, 3 * costOf(kernel.base));
    this.costs = { usual, most: usual * (kernel.triton?.isInterpreted ? 3 : 6) };
  }

  moved(input: KernelInput, move: Move, value: unknown): KernelInput {
    return { ...input, ...Object.fromEntries(move.map((parameter) => [parameter, value])) };
  }

  neighboursOf(input: KernelInput): KernelInput[] {
    return this.moves.flatMap((move) =>
      this.values[move[0]].map((value) => this.possible(this.moved(input, move, value))),
    );
  }

  /** It changes many parameters at once, since most faults need only one or two of them. */
  draw(random: Random, mostCost: number): KernelInput {
    const { base } = this.kernel;
    let input = { ...base };
    const leave = (move: Move, chance: number): void => {
      const others = this.values[move[0]].filter((value) => value !== base[move[0]]);
      if (others.length > 0 && random.chance(chance))
        input = this.moved(input, move, random.next<unknown>(move[0], others));
    };
    leave(LENGTHS, 0.9);
    leave([random.pick(LENGTHS)], 0.5);
    leave(WIDTHS, 0.55);
    leave(['valueDim'], 0.25);
    for (const move of this.moves.filter(([first]) => ![...LENGTHS, ...WIDTHS].includes(first)))
      leave(move, CHANCES[move[0]] ?? USUAL_CHANCE);
    const cuts = ['batch', 'keyHeads', 'group'] as const;
    for (let round = 0; round < 6 && costOf(input) > mostCost; round++) {
      const cut = random.pick(cuts);
      input[cut] = Math.max(1, input[cut] - 1);
    }
    return costOf(input) > mostCost ? this.draw(random, mostCost) : this.possible(input);
  }

  /** New values for some parameters. One in three is the base input's. */
  redraw(input: KernelInput, parameters: Parameter[], random: Random): KernelInput {
    const moves = this.moves.filter((move) => move.some((each) => parameters.includes(each)));
    if (moves.length === 0) return input;
    const move = random.pick(moves);
    const value = random.chance(1 / 3)
      ? this.kernel.base[move[0]]
      : random.pick<unknown>(this.values[move[0]]);
    return this.possible(this.moved(input, move, value));
  }

  /** The nearest input that can be built, with every value that makes no difference reset. */
  possible(given: KernelInput): KernelInput {
    const { kernel } = this;
    const { base, stated } = kernel;
    const input = { ...given };
    if (input.packing !== 'none') {
      Object.assign(input, { batch: 1, mask: 'none', bias: false });
      if (!argumentFor(kernel, 'keyOffsets')) input.keys = input.queries;
    }
    if (stated.skipped.includes('unequal_lengths')) input.keys = input.queries;
    if (stated.skipped.includes('value_dim')) input.valueDim = input.headDim;
    if (!windowFormOf(kernel, input)) input.window = base.window;
    if (input.bias && !argumentFor(kernel, 'bias')) input.mask = 'none';
    if (input.mask === 'none' && !input.bias) input.maskLayout = 'full';
    const isByKeyAlone = kernel.mask && isByKey(kernel.mask, input);
    if (isByKeyAlone && input.mask !== 'none') input.mask = 'padding';
    // Rounding to bfloat16, or a cap, leaves nothing of such scores to compare.
    const isCoarse = [input.dtype, kernel.innerDtype].includes('bfloat16');
    const isCapped = input.softCap > 0 || kernel.ownSoftCap !== undefined;
    if (isCoarse || (isCapped && input.values === 'negative')) input.values = 'normal';
    if (stated.skipped.includes('empty_rows') && hasEmptyRow(kernel, input))
      Object.assign(input, { mask: 'none', maskLayout: 'full', keys: input.queries });
    for (const tensor of INPUT_TENSORS) {
      const parameter = LAYOUT_PARAMETERS[tensor];
      if (input[parameter] !== 'contiguous' && isPlain(placementOf(input, kernel, tensor)))
        input[parameter] = 'contiguous';
    }
    return input;
  }

  /** An input of an earlier sweep, if the kernel can still be given each of its values. */
  taken(given: KernelInput): KernelInput | undefined {
    const parameters = Object.keys(this.values) as Parameter[];
    if (parameters.some((each) => !(this.values[each] as unknown[]).includes(given[each])))
      return undefined;
    return this.possible(
      parameters.reduce((input, each) => this.moved(input, [each], given[each]), this.kernel.base),
    );
  }
}

function valuesFor(kernel: Kernel): Values {
  const { base, stated, axes, triton } = kernel;
  const unless = <T>(skip: (typeof SKIPPABLE)[number], values: readonly T[]): T[] =>
    stated.skipped.includes(skip) ? values.slice(0, 1) : [...values];
  const sorted = (values: number[]): number[] => [...new Set(values)].sort((a, b) => a - b);
  const tiles = tilesOf(kernel);
  const edges = [...USUAL_TILES, ...tiles, ...tiles.map((tile) => 2 * tile)];
  const lengths = sorted([
    ...edges.flatMap((edge) => [edge - 1, edge, edge + 1]),
    ...OTHER_LENGTHS,
    ...(triton?.isInterpreted ? [] : LONG_LENGTHS),
    ...[1, 2, 3].map((times) => times * (stated.multiple ?? base.queries)),
    base.queries,
  ]).filter((length) => length % (stated.multiple ?? 1) === 0);
  const widths = sorted([...(stated.headDims ?? HEAD_DIMS), base.headDim]);
  const hasHeads = /[he]/.test(axes);
  const canGroup = axes.includes('h') || argumentFor(kernel, 'keyHeads') !== undefined;
  const dtypes = INPUT_DTYPES.filter((each) => each !== 'bfloat16' || !triton?.isInterpreted);
  const layouts = unless('layouts', LAYOUTS);
  const hasWindow = kernel.windows.causal ?? kernel.windows.full;
  const masks = MASKS.filter(
    (each) => each !== 'empty row' || !stated.skipped.includes('empty_rows'),
  );
  return {
    queries: lengths,
    keys: lengths,
    headDim: widths,
    valueDim: widths,
    batch: axes.includes('b') ? [1, 2, 3] : [1],
    keyHeads: hasHeads ? [1, 2, 3] : [1],
    group: canGroup ? unless('grouped_heads', [1, 2, 3, 4]) : [1],
    dtype: stated.dtypes ?? dtypes,
    qLayout: layouts,
    kLayout: layouts,
    vLayout: layouts,
    gradLayout: kernel.withoutBackward ? ['contiguous'] : layouts,
    causal: argumentFor(kernel, 'causal') ? [false, true] : [base.causal],
    window: sorted([base.window, ...(hasWindow ? WINDOWS : [])]),
    softCap: sorted([base.softCap, ...(argumentFor(kernel, 'softCap') ? [3] : [])]),
    scale: argumentFor(kernel, 'scale') ? ['default', 'other'] : ['default'],
    mask: kernel.mask ? masks : ['none'],
    bias: kernel.bias ? [false, true] : [false],
    maskLayout: (kernel.mask ?? kernel.bias) ? unless('layouts', kernel.maskLayouts) : ['full'],
    packing: argumentFor(kernel, 'offsets')
      ? PACKINGS.slice(PACKINGS.indexOf(base.packing))
      : ['none'],
    values: unless('hard_values', VALUES),
    configuration: Array.from({ length: configurationsOf(kernel).length || 1 }, (_, at) => at),
  };
}
