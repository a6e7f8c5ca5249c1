/** Finds the axis order, and a round input on which the kernel computes softmax attention. */
import {
  AXIS_ORDERS,
  type AxisOrder,
  INPUT_DTYPES,
  type KernelInput,
} from '../../model/kernel-input';
import { roundedUp } from '../../model/multiples';
import { argumentFor, type Kernel, type MaskForm, NO_LIMIT, scaleOf } from '../kernel';
import type { Runner } from '../runner';
import type { Reply } from '../worker';
import { FITS, observe, type Observation } from './observe';
import { fitScores, type ScoreFit } from './scores';
import { type Band, bandOf, mixesNothing, type Span, spansOf } from './spans';

/** Lengths and head dimensions. */
const ROUND_SHAPES = [
  [64, 32],
  [128, 64],
  [64, 64],
  [16, 32],
  [128, 128],
  [32, 16],
  [256, 64],
];
/** A scale may have been written down for one of these. */
export const HEAD_DIMS = [16, 32, 64, 128, 256];
/** Each axis order gets this many accepted shapes before any gets more. */
const FIRST_TRIES = 2;
const REQUIRED_MASKS = (['bhqk', 'bk', 'b'] as const).flatMap((axes) =>
  (axes === 'b' ? (['keep'] as const) : (['keep', 'hide', 'add'] as const)).map(
    (kind): MaskForm => ({ axes, kind, isRequired: true }),
  ),
);

export interface Base {
  kernel: Kernel;
  band: Band;
  fit: ScoreFit;
}

/** How near the attempts came. */
export interface Misses {
  replies: Reply[];
  /** The first that gave an output of the right shape which mixes the values. */
  mixing?: Kernel;
  unusualSpan?: Span;
  closestFit?: number;
}

/** The inputs to try at each round shape, the most usual first. */
export function roundInputs(kernel: Kernel): KernelInput[][] {
  const { stated, base } = kernel;
  const dtypes = stated.dtypes ?? INPUT_DTYPES;
  const causals = argumentFor(kernel, 'causal') ? [false, true] : [base.causal];
  return ROUND_SHAPES.map(([length, dim]) => {
    const size = roundedUp(length, stated.multiple ?? 1);
    const headDim = stated.headDims?.find((each) => each === dim) ?? stated.headDims?.[0] ?? dim;
    const sizes = { queries: size, keys: size, headDim, valueDim: headDim };
    return dtypes.flatMap((dtype) =>
      causals.map((causal) => ({ ...base, ...sizes, dtype, causal })),
    );
  });
}

export async function findBase(
  runner: Runner,
  start: Kernel,
  misses: Misses,
): Promise<Base | undefined> {
  const open = variantsOf(start).map((kernel) => ({ kernel, shapes: roundInputs(kernel) }));
  for (const tries of [FIRST_TRIES, Infinity]) {
    for (const { kernel, shapes } of open) {
      for (let accepted = 0; accepted < tries && shapes.length > 0;) {
        const seen = await firstAccepted(runner, kernel, shapes.shift() ?? [], misses);
        if (!seen?.output) continue;
        accepted++;
        if (mixesNothing(seen.output) && !start.stated.axes) shapes.length = 0;
        else {
          const base = await fitted(runner, seen, misses);
          if (base) return base;
        }
      }
    }
    // A kernel whose axes are found needs no attempt with other axes or masks.
    const { mixing } = misses;
    if (mixing)
      open.splice(0, Infinity, ...open.filter(({ kernel }) => kernel.axes === mixing.axes));
  }
  return undefined;
}

function variantsOf(start: Kernel): Kernel[] {
  const isPacked = start.base.packing !== 'none';
  const hasHeads = ['heads', 'headDim'].some((role) =>
    start.arguments.some((each) => each.role === role),
  );
  const orders: readonly AxisOrder[] = start.stated.axes
    ? [start.stated.axes]
    : [
        ...new Set<AxisOrder>([
          ...(isPacked ? (['shd'] as const) : []),
          ...(hasHeads ? (['bhsd', 'bshd', 'bse'] as const) : []),
          ...AXIS_ORDERS.filter((each) => each !== 'bse'),
        ]),
      ];
  const [needsMask, needsBias] = (['mask', 'bias'] as const).map((role) => {
    const argument = argumentFor(start, role);
    return argument !== undefined && argument.default === undefined;
  });
  const bias: MaskForm | undefined = needsBias
    ? { axes: 'bhqk', kind: 'add', isRequired: true }
    : undefined;
  const forms = [
    {},
    ...(needsBias ? [{ bias }] : []),
    ...(needsMask ? REQUIRED_MASKS.map((mask) => ({ mask, bias })) : []),
  ];
  return forms.flatMap((form) =>
    orders.map((axes) => ({ ...start, ...form, axes, outAxes: axes })),
  );
}

async function firstAccepted(
  runner: Runner,
  kernel: Kernel,
  inputs: KernelInput[],
  misses: Misses,
): Promise<Observation | undefined> {
  for (const base of inputs) {
    const seen = await observe(runner, { ...kernel, base }, { ...base, values: 'zero q' });
    if (seen.output) return seen;
    misses.replies.push(seen.reply);
    if (!seen.reply.raised) break;
  }
  return undefined;
}

async function fitted(
  runner: Runner,
  seen: Observation,
  misses: Misses,
): Promise<Base | undefined> {
  const { kernel, output } = seen;
  if (!output) return undefined;
  const spans = spansOf(output);
  const band = bandOf(output, spans);
  if (output.out.some(Number.isFinite)) misses.mixing ??= kernel;
  if (!band) {
    misses.unusualSpan ??= spans.length > 8 ? spans[Math.floor(spans.length / 3)] : undefined;
    return undefined;
  }
  const fit = await fitOn(runner, kernel, kernel.base, band);
  misses.closestFit = Math.min(misses.closestFit ?? Infinity, fit.error);
  const isFlat = fit.scale < kernel.base.headDim ** -0.5 / 32;
  return fit.error < FITS && !isFlat ? { kernel, band, fit } : undefined;
}

export async function fitOn(
  runner: Runner,
  kernel: Kernel,
  input: KernelInput,
  window: Band = { before: NO_LIMIT, after: NO_LIMIT },
): Promise<ScoreFit> {
  const { headDim } = input;
  const expected = scaleOf(kernel, input);
  const likely = [expected, 1, 1 / headDim, 1 / expected, ...HEAD_DIMS.map((dim) => dim ** -0.5)];
  let fit: ScoreFit = { scale: expected, error: Infinity };
  // Spread scores show a soft cap, but may overflow.
  for (const values of ['spread', 'normal'] as const) {
    const { output } = await observe(runner, kernel, { ...input, values });
    if (output)
      fit = fitScores({ ...output, head: { ...output.head, causal: false, window } }, likely);
    if (fit.error < FITS) break;
  }
  return fit;
}
