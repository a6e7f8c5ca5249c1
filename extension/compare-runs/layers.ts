/** Goes through the first forward passes call by call, and solves each call that differs. */
import type { Call } from '../capture/capture';
import type { Operation } from '../capture/operation-schema';
import { ERROR_FLOOR, type FloatDtype } from '../model/precision';
import type { Both, Cause, ErrorPattern, LayerErrors } from '../protocol/comparison';
import { AlignedCalls } from './aligned';
import { errorOf, upTo } from './causes/heads';
import { INPUTS, rotationIn } from './causes/recipe';
import { modelsOf, roundingIn, solve, type SolveOptions } from './causes/solve';
import type { PassOptions } from './passes';
import type { Runs } from './runs';
import type { Matching } from './trace/matching';
import { coarsest } from './trace/trace';

export const FORWARD_TENSORS = [...INPUTS, 'out'] as const;
/** More calls than this are not followed: later ones are compared as any others are. */
const MOST_CALLS = 512;

export interface Layer {
  pair: AlignedCalls;
  errors: Omit<LayerErrors, 'site' | 'calls'>;
  causes: Cause[];
  /** Its q or k differ from the other model's, and it computes the same. */
  isEquivalent: boolean;
  /** So do its v and its output, which have their heads or dimensions in another order. */
  isReordered: boolean;
  /** It differs only by the rounding of this call and of those before it. */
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
  const { kernels, hasTime, matching, dtype } = options;
  const layers: Layer[] = [];
  const frequencies: number[][] = [];
  let isSolving = true;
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
    if (!isSolving || errors.out === undefined) continue;
    const differ = Math.max(...INPUTS.map((role) => errors[role] ?? 0)) > ERROR_FLOOR[dtype];
    const keys = calls[0].tensors.k.shape.at(-2) ?? 1;
    if (errors.out <= roundingIn(ownDtype(calls, runs), keys)) {
      layer.isEquivalent = differ;
      continue;
    }
    const solveOptions: SolveOptions = {
      kernels,
      hasTime,
      frequencies,
      traces: runs.traces,
      doesNextLayerAgree: () => {
        const next = nextProduct(calls[1], runs);
        return options.solvesAll === true || (next !== undefined && matching.isMatched(next, 1));
      },
    };
    if (frequencies.length === 0 && calls[0].tensors.q.shape.at(-2) === 1) {
      const rotation = rotationIn(modelsOf(layers[0].pair, solveOptions)?.[0].recipe.q.steps ?? []);
      if (rotation && layers[0].pair.calls[0].tensors.q.shape.at(-2) !== 1)
        frequencies.push(rotation.frequencies);
    }
    const models = modelsOf(pair, solveOptions);
    if (models) Object.assign(layer, await solve(models, solveOptions));
    layer.isEquivalent &&= differ || layer.isReordered;
    isSolving =
      layer.causes.length > 0 ? Boolean(options.solvesAll) : layer.isEquivalent || !differ;
  }
  return layers;
}

/** The first projection that reads B's output of a call. */
export function nextProduct(call: Call, { traces: [, trace] }: Runs): Operation | undefined {
  const own = trace.of(call);
  return own && trace.descendants(own).find(({ isProduct }) => isProduct);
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
  const largest = Math.max(...Object.values(errors));
  const differing = FORWARD_TENSORS.filter((tensor) => (errors[tensor] ?? 0) > largest / 100);
  return differing.map((tensor) => patternOf(pair, tensor));
}

function patternOf(pair: AlignedCalls, tensor: ErrorPattern['tensor']): ErrorPattern {
  const heads = Math.max(...pair.sides.map(({ grid }) => grid.heads));
  const [rows, width] = pair.calls[0].tensors[tensor]?.shape.slice(-2) ?? [0, 0];
  const sums = [heads, rows, width].map((length) => ({
    error: new Float64Array(length),
    size: new Float64Array(length),
  }));
  for (let flat = pair.heads.first; flat < pair.heads.first + pair.heads.count; flat++) {
    const [a, b] = pair.matrices(tensor, flat);
    for (let at = 0; at < a.length; at++) {
      if (!Number.isFinite(a[at] - b[at])) continue;
      const places = [flat % heads, Math.floor(at / width), at % width];
      for (let axis = 0; axis < places.length; axis++) {
        sums[axis].error[places[axis]] += (a[at] - b[at]) ** 2;
        sums[axis].size[places[axis]] += (a[at] ** 2 + b[at] ** 2) / 2;
      }
    }
  }
  const [byHead, byPosition, byDimension] = sums.map(({ error, size }) =>
    Array.from(error, (each, at) => Math.sqrt(each / size[at]) || 0),
  );
  return { tensor, byHead, byPosition, byDimension };
}
