/** Picks the earliest of what the calls, the solver and the models' outputs each found. */
import type { Call } from '../capture/capture';
import { formatError, formatNumber } from '../model/format';
import type { Both, FirstDifference, GivenDifference } from '../protocol/comparison';
import { both } from './aligned';
import { changesIn } from './changes';
import { mismatchesByHead, worstFirst } from './distance';
import type { ForwardComparison } from './forward';
import { FORWARD_TENSORS, type Layer } from './layers';
import { describeDivergence, type PassContext, STAGE_TITLES } from './messages';
import type { Outside, Shift } from './outside-calls';
import type { Divergence, PassOptions } from './passes';
import type { OutputPair } from './trace/outputs';

export type SiteOf = (pair: { calls: Both<Call> }) => number;

export interface DifferingPass extends PassContext {
  divergence: Divergence;
}

interface Found {
  first?: FirstDifference;
  given: GivenDifference[];
  /** The first call that differs, if that is in a forward pass that was followed. */
  layer?: Layer;
  shift?: Shift;
}

export function firstDifferenceOf(
  inCalls: DifferingPass | undefined,
  forward: ForwardComparison,
  siteOf: SiteOf,
  options: PassOptions,
): Found {
  const { layers, outputs, given } = forward;
  const placeOf = (calls: Both<Call> | undefined): number => {
    const at = layers.findIndex(({ pair }) => pair.calls[0] === calls?.[0]);
    return at < 0 ? Infinity : at;
  };
  const solved = layers.find(({ causes }) => causes.length > 0);
  const walked = placeOf(inCalls?.phase === 'forward' ? inCalls.pair.calls : undefined);
  const place = Math.min(walked, placeOf(solved?.pair.calls));
  const output = outputs.find(({ kind, agrees }) => kind === 'output' && !agrees);
  const loss = outputs.find(({ kind, agrees }) => kind === 'loss' && !agrees);
  const layer = layers.at(place < Infinity ? place : layers.length);

  let [first, outside]: [FirstDifference | undefined, Outside] = [undefined, {}];
  const isInOutput = output && (!layer || placeOf(output.after) < place);
  if (isInOutput) {
    outside = forward.behind(output.operations);
    first = afterCalls(output, siteOf);
  } else if (layer) {
    const pass = inCalls && walked === place ? inCalls : belowTolerance(layer, options);
    if (pass.divergence.stage === 'amplified' && forward.hasFaultBehind(layer))
      pass.divergence.stage = 'inputs';
    if (layer.causes.length === 0 && pass.divergence.stage === 'inputs')
      outside = forward.behindInputs(layer);
    const isExplained =
      layer.causes.length + given.length > 0 || Boolean(outside.module ?? outside.cause);
    first = inCall({ ...pass, isExplained, errors: layer.errors }, siteOf);
    first.cause = layer.causes.at(0) ?? null;
    first.otherCauses = layer.causes.slice(1);
  } else if (inCalls) first = inCall(inCalls, siteOf);
  else if (loss) first = afterCalls(loss, siteOf);
  if (!first) return { given: [] };

  first.cause ??= outside.cause ?? null;
  if (given.every(({ kind }) => kind !== 'inputs')) first.module = outside.module;
  return { first, given, layer: isInOutput ? undefined : layer, shift: outside.shift };
}

function inCall(pass: DifferingPass, siteOf: SiteOf): FirstDifference {
  const { stage, mismatch, changes } = pass.divergence;
  const [call] = pass.pair.calls;
  return {
    stage,
    site: siteOf(pass.pair),
    calls: both(pass.pair.calls, ({ id }) => id),
    step: (pass.phase === 'backward' ? call.backward?.step : undefined) ?? call.step,
    difference:
      mismatch && Object.assign({}, mismatch, { flat: undefined, isInReplays: undefined }),
    changes: [...changes.meaning, ...changes.others],
    ...describeDivergence(pass.divergence, pass),
    cause: null,
    otherCauses: [],
  };
}

function afterCalls(
  { kind, relative, values, after }: OutputPair,
  siteOf: SiteOf,
): FirstDifference {
  const stage = kind === 'loss' ? 'loss' : 'model-output';
  const [a, b] = values?.map((each) => formatNumber(each, 6)) ?? [];
  return {
    stage,
    site: siteOf({ calls: after }),
    calls: both(after, ({ id }) => id),
    step: after[0].step,
    changes: [],
    title: STAGE_TITLES[stage],
    message: values
      ? `The loss is ${a} in A, and ${b} in B. Look at its targets, their shift and its reduction.`
      : `They differ by about ${formatError(relative)}.`,
    cause: null,
    otherCauses: [],
  };
}

/** A cause was proved, although no head differs by more than a whole model's rounding may. */
function belowTolerance({ pair, errors, causes }: Layer, { dtype }: PassOptions): DifferingPass {
  const isOfScores = ['scale', 'soft-cap', 'mask', 'bias'].includes(causes[0].code);
  const largest = FORWARD_TENSORS.toSorted((a, b) => (errors[b] ?? 0) - (errors[a] ?? 0))[0];
  const tensor = isOfScores ? 'out' : largest;
  const [worst] = worstFirst(mismatchesByHead(pair, tensor, dtype));
  return {
    pair,
    phase: 'forward',
    outcome: { inGiven: 0, largest: 0, isByValue: true, skipped: [] },
    isFirst: false,
    driftsSince: undefined,
    divergence: {
      stage: tensor === 'out' ? 'arguments' : 'inputs',
      mismatch: { ...worst, rounding: undefined },
      changes: changesIn(pair, worst.flat),
    },
  };
}
