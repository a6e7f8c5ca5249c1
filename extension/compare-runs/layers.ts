/** Goes through the first forward passes call by call, and solves each call that differs. */
import type { Call } from '../capture/capture';
import { ERROR_FLOOR, type FloatDtype, PRECISION } from '../model/precision';
import type { Both, Cause, ErrorPattern, LayerErrors } from '../protocol/comparison';
import { AlignedCalls } from './aligned';
import { errorOf, upTo } from './causes/heads';
import { INPUTS, rotationIn } from './causes/recipe';
import { modelsOf, roundingIn, type Solution, solve, type SolveOptions } from './causes/solve';
import type { PassOptions } from './passes';
import type { Runs } from './runs';
import type { Matching } from './trace/matching';
import { coarsest, isCoarser } from './trace/trace';

export const FORWARD_TENSORS = [...INPUTS, 'out'] as const;
/** More calls than this are not followed: later ones are compared as any others are. */
const MOST_CALLS = 512;
/** Rounding in 16 bits adds up layer by layer, but by less than this factor from one to the next. */
const GROWTH_OF_ROUNDING = 3;

export interface Layer {
  pair: AlignedCalls;
  errors: Omit<LayerErrors, 'site' | 'calls'>;
  causes: Cause[];
  /** Its q or k differ from the other model's, and it computes the same. */
  isEquivalent: boolean;
  /** So do its v and its output, which have their heads or dimensions in another order. */
  isReordered: boolean;
  /** In 16 bits: it differs about as much as the calls before it, and they only by rounding. */
  isRounding: boolean;
}

export interface LayerOptions extends PassOptions {
  matching: Matching;
  /** Each call was given the reference's output, so that later calls can be solved too. */
  solvesAll?: boolean;
}

export async function layersOf(
  pairs: Both<Call>[],
  runs: Runs,
  options: LayerOptions,
): Promise<Layer[]> {
  const { hasTime, dtype, solvesAll = false } = options;
  const layers: Layer[] = [];
  let isSolving = true;
  let rounding = PRECISION[dtype].epsilon;
  for (const calls of pairs.slice(0, MOST_CALLS)) {
    if (!hasTime()) break;
    const pair = new AlignedCalls(calls, runs.captures);
    const errors = errorsIn(pair);
    const layer: Layer = {
      pair,
      errors,
      causes: [],
      isEquivalent: false,
      isReordered: false,
      isRounding: false,
    };
    layers.push(layer);
    if (!isSolving) continue;
    // Values in other shapes cannot be compared, but what the next layer makes of them can.
    if (
      INPUTS.some((role) => !pair.hasSameShape(role)) &&
      doesNextLayerAgree(pair, runs, options)
    ) {
      layer.isEquivalent = layer.isReordered = true;
      continue;
    }
    if (errors.out === undefined) continue;

    const [inInputs, own] = [
      Math.max(...INPUTS.map((role) => errors[role] ?? 0)),
      ownDtype(calls, runs),
    ];
    const keys = calls[0].tensors.k.shape.at(-2) ?? 1;
    const inputsDiffer = inInputs > Math.max(ERROR_FLOOR[dtype], GROWTH_OF_ROUNDING * rounding);
    // Where scores are small, a cause moves the output by less than 16 bits may round it. The first
    // call has the least rounding in its inputs, so it is solved even then.
    const isStrict = inputsDiffer || layers.length === 1;
    if (errors.out <= roundingIn(isStrict ? 'float32' : own, keys))
      layer.isEquivalent = inputsDiffer;
    else Object.assign(layer, await solveLayer(layer, layers[0], runs, options));
    layer.isEquivalent &&= inputsDiffer || layer.isReordered;

    const largest = Math.max(errors.out, layer.isEquivalent ? 0 : inInputs);
    layer.isRounding =
      isCoarser(dtype, 'float32') &&
      layer.causes.length === 0 &&
      largest <= GROWTH_OF_ROUNDING * rounding;
    if (layer.isRounding) rounding = Math.max(rounding, largest);
    isSolving = layer.causes.length > 0 ? solvesAll : layer.isEquivalent || !inputsDiffer;
  }
  return layers;
}

async function solveLayer(
  { pair }: Layer,
  first: Layer,
  runs: Runs,
  options: LayerOptions,
): Promise<Partial<Solution>> {
  const { kernels, hasTime, solvesAll } = options;
  const solveOptions: SolveOptions = {
    kernels,
    hasTime,
    rotations: [[], []],
    traces: runs.traces,
    doesNextLayerAgree: solvesAll === true || doesNextLayerAgree(pair, runs, options),
  };
  const isOneToken = ({ calls: [{ tensors }] }: AlignedCalls): boolean =>
    tensors.q.shape.at(-2) === 1;
  if (isOneToken(pair) && !isOneToken(first.pair)) {
    modelsOf(first.pair, solveOptions)?.forEach(({ recipe }, side) => {
      const rotation = rotationIn(recipe.q.steps);
      if (rotation) solveOptions.rotations[side].push(rotation);
    });
  }
  const models = modelsOf(pair, solveOptions);
  return models ? solve(models, solveOptions) : {};
}

/** Whether A too has the result of the first projection that reads B's output of a call. */
function doesNextLayerAgree(
  { calls }: AlignedCalls,
  { traces: [, trace] }: Runs,
  { matching }: LayerOptions,
): boolean {
  const own = trace.of(calls[1]);
  const next = own && trace.descendants(own).find(({ isProduct }) => isProduct);
  return next !== undefined && matching.isMatched(next, 1);
}

/** B's call may be coarser than its projections, and that is no rounding to allow for. */
function ownDtype([a, b]: Both<Call>, { traces }: Runs): FloatDtype {
  const projection = traces[1].get(b.traced?.inputs.q.preparation?.projected);
  return coarsest([a.tensors.q.dtype, projection?.dtype ?? b.tensors.q.dtype]);
}

function errorsIn(pair: AlignedCalls): Layer['errors'] {
  const errors: Layer['errors'] = {};
  for (const tensor of FORWARD_TENSORS.filter((each) => pair.hasValues(each))) {
    const matrices = upTo(pair.heads.count).map((at) =>
      pair.matrices(tensor, pair.heads.first + at),
    );
    errors[tensor] = errorOf(
      matrices.map(([a]) => a),
      matrices.map(([, b]) => b),
    );
  }
  return errors;
}

export function patternsOf({ pair, errors }: Layer): ErrorPattern[] {
  const largest = Math.max(0, ...Object.values(errors));
  const differing = FORWARD_TENSORS.filter((tensor) => (errors[tensor] ?? 0) > largest / 100);
  return differing.map((tensor) => patternOf(pair, tensor));
}

function patternOf(pair: AlignedCalls, tensor: ErrorPattern['tensor']): ErrorPattern {
  const heads = Math.max(...pair.sides.map(({ grid }) => grid.heads));
  const [rows, width] = pair.factsOf(tensor)?.[0].shape.slice(-2) ?? [0, 0];
  const sums = [heads, rows, width].map((length) => ({
    error: new Float64Array(length),
    ofA: new Float64Array(length),
    ofB: new Float64Array(length),
  }));
  for (let flat = pair.heads.first; flat < pair.heads.first + pair.heads.count; flat++) {
    const [a, b] = pair.matrices(tensor, flat);
    for (let at = 0; at < a.length; at++) {
      if (!Number.isFinite(a[at] - b[at])) continue;
      const places = [flat % heads, Math.floor(at / width), at % width];
      for (let axis = 0; axis < places.length; axis++) {
        sums[axis].error[places[axis]] += (a[at] - b[at]) ** 2;
        sums[axis].ofA[places[axis]] += a[at] ** 2;
        sums[axis].ofB[places[axis]] += b[at] ** 2;
      }
    }
  }
  const [byHead, byPosition, byDimension] = sums.map(({ error, ofA, ofB }) =>
    Array.from(error, (each, at) => Math.sqrt(each / Math.max(ofA[at], ofB[at])) || 0),
  );
  return { tensor, byHead, byPosition, byDimension };
}
