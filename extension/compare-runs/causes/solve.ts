/** Finds the fewest changes to B's call that make it agree with A's, and proves them by a replay. */
import type { Kernels } from '../../../kernels/attention';
import { isRepeatable } from '../../analysis/read/head-group';
import type { Floats } from '../../model/matrix';
import { ERROR_FLOOR, type FloatDtype, PRECISION } from '../../model/precision';
import type { Both, Cause } from '../../protocol/comparison';
import { type AlignedCalls, both } from '../aligned';
import { hasMasks } from '../changes';
import { coarsest, lineOf, type Trace } from '../trace/trace';
import { type Order, orderOf } from './arrangement';
import { blame, placeFor } from './blame';
import type { Candidate, Context } from './candidate';
import { dimensionOrder, headGrouping, headLayout, misgrouped, type Orders } from './head-causes';
import { errorOf, isInOrder, joinRows, reordered, upTo } from './heads';
import { maskCauses, weakFillIn } from './mask-causes';
import { qkNorm } from './norm-cause';
import { coarsestIn, hasCoarseAngles, precision } from './precision-cause';
import {
  type Input,
  INPUTS,
  type Model,
  modelOf,
  outputOf,
  prepared,
  rotationIn,
  type Selection,
  toleranceFor,
} from './recipe';
import { rotaryCauses } from './rotary-causes';
import type { Rotation } from './rotation';
import { scale, softCap } from './score-causes';

/** Of all heads' scores, and of their q. A larger call is solved on its worst sample, or not at all. */
const MOST_SCORES = 2 ** 25;
const MOST_VALUES = 2 ** 22;
/** A call agrees within this many times its measured rounding. */
const ROUNDING_MARGIN = 3;
/** An error in q and k grows about this much on its way to the output. */
const GROWTH_OF_ERROR = 2;

/** An error this many times another is about as large. */
const NO_BETTER = 1.25;

export interface SolveOptions {
  kernels: Kernels;
  traces: Both<Trace>;
  hasTime: () => boolean;
  /** Of each model's earlier call, since one token does not show its frequencies or pairing. */
  rotations: Both<Rotation[]>;
  /** Whether the layer after the call agrees, as it does if it suits the order of B's heads. */
  doesNextLayerAgree: boolean;
}

export interface Solution {
  causes: Cause[];
  /** It computes the same from other q, k or v. With `isReordered`, its output has another order. */
  isEquivalent: boolean;
  isReordered: boolean;
}

const UNSOLVED: Solution = { causes: [], isEquivalent: false, isReordered: false };

/** Rounding alone stays under this in the output of a first layer. */
export function roundingIn(dtype: FloatDtype, keys: number): number {
  // Two right ways to compute a rotary angle differ by more at a later position.
  return Math.max(2.5e-5, 2 * PRECISION[dtype].epsilon) + keys * 2 ** -22;
}

export function modelsOf(
  pair: AlignedCalls,
  { traces, rotations }: SolveOptions,
): Both<Model> | undefined {
  const isReadable = hasMasks(pair) && pair.sharesEveryHead && pair.hasValues('out');
  const isAlike = INPUTS.every((role) => pair.hasSameShape(role));
  const isPlain = pair.calls.every((call) => isRepeatable(call) && !call.written?.alteredBy);
  const selection = isReadable && isAlike && isPlain && selectionOf(pair);
  if (!selection) return undefined;
  const a = modelOf(pair.sides[0], traces[0], selection, rotations[0]);
  const own = rotationIn(a.recipe.q.steps);
  return [
    a,
    modelOf(pair.sides[1], traces[1], selection, [...rotations[1], ...(own ? [own] : [])]),
  ];
}

export async function solve(models: Both<Model>, options: SolveOptions): Promise<Solution> {
  const [a, b] = models;
  const reduced = models.some(({ call }) => call.reducedMatmul) ? 'float16' : undefined;
  const dtype = coarsest([a.call.tensors.q.dtype, a.dtype, b.dtype, reduced]);
  const ofAnyPart = coarsest([dtype, ...models.map(coarsestIn)]);
  const context = { models, tolerance: toleranceFor(ofAnyPart) };
  const arranged = arrangementOf(context, ERROR_FLOOR[dtype], options);
  if (!arranged) return UNSOLVED;
  const { orders, headOrder } = arranged;
  const isReordered = !isInOrder(headOrder) || !isInOrder(orders.v.dims);

  const noise: number[] = [];
  // A query that sees no key gives NaN in B. That is left to the mask to explain.
  const hasNan = Boolean(b.call.tensors.out?.nonfinite);
  for (const model of models) {
    const replayed = await outputOf(model.recipe, options.kernels);
    const { matrices } = model.recorded.out;
    noise.push(
      errorOf(replayed, hasNan && model === b ? withNansFrom(replayed, matrices) : matrices),
    );
  }
  // A replay adds a fill to the scores that it should replace, so a weak one gives another output.
  const isOverwritten = weakFillIn(b.call) !== undefined && noise[1] > ERROR_FLOOR[ofAnyPart];
  if (isOverwritten) noise[1] = 0;
  // A recipe that does not give its own model's output proves nothing about that model.
  if (Math.max(...noise) > 2 * ERROR_FLOOR[ofAnyPart]) return UNSOLVED;
  const lowPrecision = precision(context);
  const inInputs = GROWTH_OF_ERROR * Math.max(...INPUTS.map((role) => orders[role].error));
  const keys = a.recorded.k.rows;
  const limit = Math.max(
    roundingIn(dtype, keys),
    ROUNDING_MARGIN * (noise[0] + (lowPrecision && dtype === 'float32' ? 0 : noise[1]) + inInputs),
  );

  const expected = reordered(a.recorded.out, headOrder, orders.v.dims).matrices;
  const errorWith = async (undone: Candidate[]): Promise<number> => {
    const recipe = undone.reduce((own, { undo }) => undo(own), b.recipe);
    return errorOf(await outputOf(recipe, options.kernels), expected);
  };
  const candidates = candidatesIn(context, arranged, lowPrecision);
  // Each is left out in turn. One without which the call agrees about as well is no cause.
  let [needed, after] = [candidates, await errorWith(candidates)];
  for (const candidate of candidates) {
    if (!options.hasTime()) return UNSOLVED;
    const others = needed.filter((each) => each !== candidate);
    const error = await errorWith(others);
    // A replay leaves B's rounding out in any case.
    if (candidate === lowPrecision && noise[1] > limit) continue;
    if (error <= Math.max(roundingIn('float32', keys), NO_BETTER * after))
      [needed, after] = [others, error];
  }
  const before = errorOf(b.recorded.out.matrices, expected);
  if (needed.length === 0 || after > before / 2)
    return { causes: [], isEquivalent: before <= limit, isReordered };
  if ((isOverwritten || hasNan) && needed.every(({ code }) => code !== 'mask')) return UNSOLVED;
  const verified = after <= limit;

  const causes = needed.map(({ code, message, suspects }): Cause => {
    const [inA, inB] = models.map(({ call }) => lineOf(call.site));
    const [reference = inA, line = inB] = blame(both(models, suspects), options.traces);
    return {
      code,
      message,
      ...placeFor(line, inB),
      verified,
      before: hasNan ? undefined : before,
      after,
      reference,
    };
  });
  return { causes, isEquivalent: false, isReordered };
}

function withNansFrom(others: Floats[], matrices: Floats[]): Floats[] {
  return matrices.map((matrix, head) =>
    matrix.map((value, at) => (Number.isNaN(value) ? others[head][at] : value)),
  );
}

/** In the order in which a model computes them. */
function candidatesIn(
  context: Context,
  arranged: Arrangement,
  lowPrecision: Candidate | undefined,
): Candidate[] {
  const { orders, headOrder, layout, grouping } = arranged;
  // Rounded angles are no multiples of any frequency, so they show only the pairing.
  const isRounded =
    hasCoarseAngles(context) &&
    context.models.some(({ recipe }) => rotationIn(recipe.q.steps)?.angles);
  const rotary = rotaryCauses(context, orders).filter(
    ({ code }) => !isRounded || code === 'rotary-pairing',
  );
  return [
    layout,
    qkNorm(context, orders),
    ...rotary,
    grouping,
    scale(context, orders),
    softCap(context),
    ...maskCauses(context, headOrder),
    lowPrecision,
  ].filter((each) => each !== undefined);
}

interface Arrangement {
  orders: Orders;
  /** A's head for each of B's outputs, once the causes are undone. */
  headOrder: number[];
  layout?: Candidate;
  grouping?: Candidate;
}

/** Undefined if B's projections have other values than A's, so that the cause is before them. */
function arrangementOf(
  context: Context,
  tolerance: number,
  options: SolveOptions,
): Arrangement | undefined {
  const [a, b] = context.models;
  const found = INPUTS.map((role) => orderIn(context.models, role, tolerance));
  const wrong = INPUTS.filter((_, at) => !found[at]);
  const hasSameRows = INPUTS.every(
    (role) => a.recipe[role].projected.rows === b.recipe[role].projected.rows,
  );
  const layout =
    wrong.length > 0 && hasSameRows ? headLayout(context, wrong, tolerance) : undefined;
  if (wrong.length > 0 && !layout) return undefined;
  const [q, k, v] = INPUTS.map((role, at): Order => {
    const { heads, width } = b.recipe[role].projected;
    return found[at] ?? { heads: upTo(heads), dims: upTo(width), factor: 1, error: 0 };
  });
  const orders = { q, k, v };
  const isMisgrouped =
    misgrouped(context, orders).length > 0 || (!isInOrder(q.heads) && !options.doesNextLayerAgree);
  return {
    orders,
    headOrder: isMisgrouped ? upTo(a.recorded.q.heads) : q.heads,
    layout: layout ?? dimensionOrder(context, orders),
    grouping: isMisgrouped ? headGrouping(context, orders) : undefined,
  };
}

/** A kernel may rotate q or k unseen. Then the other model's projection shows what it did. */
function orderIn(models: Both<Model>, role: Input, tolerance: number): Order | undefined {
  const projected = (): Both<Model['recorded']['q']> =>
    both(models, ({ recipe }) => recipe[role].projected);
  const [ours, theirs] = projected();
  const found = ours.rows === theirs.rows ? orderOf(ours, theirs, tolerance) : undefined;
  const side = models.findIndex(({ recipe }) => recipe[role].steps.length === 0);
  if (found || side < 0 || role === 'v' || models[1 - side].recipe[role].steps.length === 0)
    return found;
  const [blind, other] = [models[side], models[1 - side].recipe[role]];
  const values = [joinRows(other.cached, other.projected), blind.recorded[role]];
  const hints = { trace: blind.trace, like: [], position: blind.recorded.k.rows - 1 };
  const solved = prepared(values, [blind.own.slice(-1)], blind.recorded.q.rows, hints, []);
  if (!rotationIn(solved.steps)) return undefined;
  blind.recipe[role] = solved;
  return orderOf(...projected(), tolerance);
}

function selectionOf(pair: AlignedCalls): Selection | undefined {
  const heads = Math.max(...pair.sides.map(({ grid }) => grid.heads));
  const { q, k } = pair.calls[0].tensors;
  const [queries, width] = q.shape.slice(-2);
  const fits = (count: number): boolean =>
    count * queries * (k.shape.at(-2) ?? 1) <= MOST_SCORES &&
    count * queries * width <= MOST_VALUES;
  const all = upTo(pair.heads.count);
  if (fits(all.length)) return { flats: all, heads };
  if (!fits(heads)) return undefined;
  const errors = all.map((flat) => {
    const [a, b] = pair.matrices('out', flat);
    return errorOf([a], [b]);
  });
  const worst = errors.indexOf(errors.reduce((most, each) => Math.max(most, each)));
  return { flats: upTo(heads).map((head) => worst - (worst % heads) + head), heads };
}
