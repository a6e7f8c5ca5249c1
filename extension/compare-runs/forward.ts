/** Compares two models in their first forward passes: weights, inputs, layers, outputs and loss. */
import type { Call } from '../capture/capture';
import type { Operation } from '../capture/operation-schema';
import { ERROR_FLOOR } from '../model/precision';
import type { Both, ComparedOutput, GivenDifference } from '../protocol/comparison';
import { both } from './aligned';
import { INPUTS } from './causes/recipe';
import { type Layer, layersOf } from './layers';
import { explainOutside, otherHeadCount, type Outside } from './outside-calls';
import type { PassOptions } from './passes';
import { isIn, type Runs } from './runs';
import { firstResultsBehind } from './trace/first-result';
import { differenceInInputs } from './trace/inputs';
import { errorBetween, Matching, SAME_RESULT } from './trace/matching';
import { lossesOf, type OutputPair, outputPair, outputsOf } from './trace/outputs';
import { differenceInWeights, unmatchedWeights } from './trace/weights';

/** An error that grows this much in one operation is not rounding, which grows slowly. */
const SUDDEN_GROWTH = 20;

export class ForwardComparison {
  private constructor(
    readonly layers: Layer[],
    readonly outputs: (OutputPair & ComparedOutput)[],
    private readonly matching: Matching,
    private readonly unused: ReturnType<typeof unmatchedWeights>,
  ) {}

  /** `pairs` are in the order in which they ran. */
  static async of(
    pairs: Both<Call>[],
    runs: Runs,
    options: PassOptions & { solvesAll?: boolean },
  ): Promise<ForwardComparison> {
    const { traces, compared } = runs;
    const traced = pairs.filter((calls) => calls.every((call, side) => isIn(traces[side], call)));
    const keys = Math.max(0, ...traced.map(([{ tensors }]) => tensors.k.shape.at(-2) ?? 0));
    const matching = new Matching(traces, SAME_RESULT[options.dtype] + keys * 2 ** -23);
    // A capture with no operations can still show a scale or a mask.
    const inFirstStep = traced.length > 0 ? traced : pairs.filter(([{ step }]) => step === 0);
    const layers = await layersOf(inFirstStep, runs, { ...options, matching });
    const last = traced.at(-1);
    const outputs = last ? outputsOf(traced, traces) : [];
    if (
      last &&
      compared &&
      errorBetween(...compared) !== undefined &&
      !outputs.some(({ operations }) => operations.every((each, side) => each === compared[side]))
    )
      outputs.push(outputPair(compared, last));
    const loss = last && lossesOf(traces, last);
    const rounding = layers.map(({ isRounding, errors }) => (isRounding && errors.out) || 0);
    const floor = Math.max(ERROR_FLOOR[options.dtype], ...rounding.map((each) => 2 * each));
    const judged = [...outputs, ...(loss ? [loss] : [])].map((each) => ({
      ...each,
      agrees: agrees(each, matching, floor),
    }));
    return new ForwardComparison(layers, judged, matching, unmatchedWeights(traces));
  }

  get given(): GivenDifference[] {
    const found = [
      differenceInWeights(this.unused, this.matching),
      differenceInInputs(this.matching),
    ];
    return found.filter((each) => each !== undefined);
  }

  layerOf([call]: Both<Call>): Layer | undefined {
    return this.layers.find(({ pair }) => pair.calls[0] === call);
  }

  behindInputs(layer: Layer): Outside {
    const cause = otherHeadCount(layer.pair, this.matching.traces);
    if (cause) return { cause };
    const targets = this.differingInputs(layer);
    return targets ? this.behind(targets) : {};
  }

  /** Whether a small difference in a call's inputs starts in one operation, as rounding does not. */
  hasFaultBehind(layer: Layer): boolean {
    const targets = this.differingInputs(layer);
    return targets !== undefined && startsSuddenly(targets, this.matching, 0);
  }

  /** v has the fewest steps of its own, so it is tried first. */
  private differingInputs({ pair, errors }: Layer): Both<Operation> | undefined {
    const role = INPUTS.toReversed().find((each) => (errors[each] ?? 1) > this.matching.tolerance);
    const [a, b] = both(pair.calls, ({ traced }, side) =>
      this.matching.traces[side].get(traced?.inputs[role ?? 'q'].operation),
    );
    return a && b && [a, b];
  }

  behind(targets: Both<Operation>): Outside {
    return explainOutside(firstResultsBehind(targets, this.matching), this.matching, this.unused);
  }
}

function agrees(
  { kind, relative, operations }: OutputPair,
  matching: Matching,
  floor: number,
): boolean {
  if (relative > floor) return false;
  if (kind === 'loss' || relative <= matching.tolerance) return true;
  return !startsSuddenly(operations, matching, relative);
}

/** `known` is the targets' error, for where B has no differing result of its own. */
function startsSuddenly(targets: Both<Operation>, matching: Matching, known: number): boolean {
  const { sides, errorBefore } = firstResultsBehind(targets, matching);
  const error = sides[1] ? matching.errorOf(sides[1], 1) : known;
  return error > 0 && Math.min(error, known || error) >= SUDDEN_GROWTH * errorBefore;
}
