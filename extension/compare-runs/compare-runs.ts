/** Walks through two runs in execution order, and finds their first difference. */
import type { Kernels } from '../../kernels/attention';
import { precisionOf } from '../analysis/read/head-group';
import type { Call } from '../capture/capture';
import { groupBy } from '../model/group-by';
import { ERROR_FLOOR, FLOAT_DTYPES, type FloatDtype } from '../model/precision';
import type { Both, ComparedRuns, SitePair } from '../protocol/comparison';
import { AlignedCalls, both } from './aligned';
import { type DifferingPass, firstDifferenceOf, type SiteOf } from './first-difference';
import { ForwardComparison } from './forward';
import { missingGradientIn } from './graph';
import { patternsOf } from './layers';
import { type CallPair, MATCH_KEYS, pairCalls, type Pairing } from './pairing';
import { comparePass, exceptionIn, type PassOptions, type Phase } from './passes';
import { drawnTensorsOf } from './picture';
import type { Runs } from './runs';
import { type Substitutes, substitutesFor } from './substitutes';
import { siteNameOf, summarise, type Totals } from './summary';

/** More would not fit a dropdown. The pair with the first difference is always included. */
const MAX_DRAWN = 500;

export interface ComparisonOptions {
  kernels: Kernels;
  now: () => number;
  /** After this time, calls are compared only by their norms. */
  budgetMs: number;
}

interface Pass {
  of: CallPair;
  phase: Phase;
  step: number;
  time: number;
}

export interface Compared extends ComparedRuns {
  /** What to give B in a second run, to look past the first difference. */
  substitutes?: Substitutes;
}

export async function compareRuns(runs: Runs, options: ComparisonOptions): Promise<Compared> {
  const { captures } = runs;
  const { pairing, passes, passOptions, forward } = await compareForward(runs, options);
  const { sites, siteOf } = sitesOf(pairing.pairs);
  const totals: Totals = {
    dtype: passOptions.dtype,
    largest: 0,
    late: 0,
    backwards: 0,
    skipped: new Set(),
    folded: 0,
    mayDifferEarlier: false,
  };
  const drawn: ComparedRuns['drawn'] = [];
  const differing = new Set<CallPair>();
  const equivalent = new Map(
    forward.layers.flatMap((layer) => (layer.isEquivalent ? [[siteOf(layer.pair), layer]] : [])),
  );
  let inCalls: DifferingPass | undefined;
  let driftsSince: number | undefined;

  for (const [order, { of, phase, step }] of passes.entries()) {
    if (differing.has(of)) continue;
    const [pair, site] = [new AlignedCalls(of.calls, captures), siteOf(of)];
    const layer = forward.layerOf(of.calls);
    const differs =
      layer &&
      !layer.isEquivalent &&
      !layer.isRounding &&
      (layer.causes.length > 0 || (layer.errors.out ?? Infinity) > ERROR_FLOOR[passOptions.dtype]);
    const outcome = await comparePass(pair, phase, passOptions, {
      ...(differs ? {} : equivalent.get(site)),
      isRounding: phase === 'forward' && layer?.isRounding,
    });
    const { divergence } = outcome;
    if (divergence) {
      differing.add(of);
      sites[site].partsAt ??= { step, stage: divergence.stage };
      inCalls ??= { divergence, pair, phase, outcome, isFirst: order === 0, driftsSince };
    } else if (outcome.largest > 0) driftsSince ??= step;
    if (!inCalls && !outcome.isByValue) totals.mayDifferEarlier = true;
    totals.largest = Math.max(totals.largest, outcome.largest);
    for (const tensor of outcome.skipped) totals.skipped.add(tensor);
    if (phase === 'backward') {
      totals.backwards++;
      continue;
    }
    sites[site].byValue += Number(outcome.isByValue);
    totals.late += Number(!outcome.isByValue && pair.hasValues('q'));
    totals.folded += Number(pair.folded !== undefined);
    const [tensors, calls] = [drawnTensorsOf(pair), both(of.calls, ({ id }) => id)];
    const headsPerSample = Math.max(...pair.sides.map(({ grid }) => grid.heads));
    if (tensors.length > 0)
      drawn.push({ calls, site, step, headsPerSample, heads: pair.heads, tensors });
  }
  const { first, given, layer, shift } = firstDifferenceOf(inCalls, forward, siteOf, passOptions);
  if (first && layer) sites[first.site].partsAt = { step: first.step, stage: first.stage };
  const layers = forward.layers.map(({ pair, errors }) => ({
    site: siteOf(pair),
    calls: both(pair.calls, ({ id }) => id),
    ...errors,
  }));
  return {
    comparison: summarise(runs, { pairing, sites, first, given, layers, forward, totals }),
    drawn: drawn.filter(({ calls }, at) => at < MAX_DRAWN || calls[0] === first?.calls[0]),
    patterns: layer ? patternsOf(layer) : [],
    substitutes: layer?.causes.length || shift ? substitutesFor(forward, shift) : undefined,
  };
}

export async function compareForward(
  runs: Runs,
  { kernels, now, budgetMs }: ComparisonOptions,
  solvesAll = false,
): Promise<{
  pairing: Pairing;
  passes: Pass[];
  passOptions: PassOptions;
  forward: ForwardComparison;
}> {
  const deadline = now() + budgetMs;
  const pairing = pairCalls(runs.captures);
  const dtype = coarsestDtype(runs.captures.flatMap(({ calls }) => calls));
  const passOptions = { kernels, dtype, hasTime: (): boolean => now() < deadline };
  const passes = passesInOrder(pairing.pairs);
  const pairs = passes.flatMap(({ of, phase }) => (phase === 'forward' ? [of.calls] : []));
  const forward = await ForwardComparison.of(pairs, runs, { ...passOptions, solvesAll });
  return { pairing, passes, passOptions, forward };
}

/** Orders passes as they ran. Ranks are interleaved, pass by pass. */
function passesInOrder(pairs: CallPair[]): Pass[] {
  const passes = pairs.flatMap((of): Pass[] => {
    const [{ step, time, backward }, other] = of.calls;
    const forward: Pass = { of, phase: 'forward', step, time };
    const hasBackward = of.calls.every((call) => call.backward ?? exceptionIn(call, 'backward'));
    if (!hasBackward && !missingGradientIn(of.calls)) return [forward];
    const afterAll = Number.MAX_SAFE_INTEGER / 2 + (other.backward?.time ?? 0);
    const when = { step: backward?.step ?? step, time: backward?.time ?? afterAll };
    return [forward, { of, phase: 'backward', ...when }];
  });
  const byProcess = groupBy(passes, ({ of }) => of.calls[0].process);
  return [...byProcess.values()]
    .flatMap((own) => [...groupBy(own, ({ step }) => step).values()])
    .flatMap((inStep) =>
      inStep.sort((a, b) => a.time - b.time).map((pass, place) => ({ ...pass, place })),
    )
    .sort((a, b) => a.step - b.step || a.place - b.place);
}

function sitesOf(pairs: CallPair[]): { sites: SitePair[]; siteOf: SiteOf } {
  const keyOf = ({ calls }: { calls: Both<Call> }): string =>
    calls.map(({ site }) => site.id).join();
  const groups = groupBy(
    pairs.toSorted((a, b) => a.calls[0].id - b.calls[0].id),
    keyOf,
  );
  const indices = new Map([...groups.keys()].map((key, at) => [key, at]));
  const weakestFirst = MATCH_KEYS.map(([name]) => name).reverse();
  const sites = [...groups.values()].map((own) => ({
    sides: both(own[0].calls, ({ site }) => siteNameOf(site)),
    matchedBy: weakestFirst.find((name) => own.some((each) => each.matchedBy === name)) ?? 'order',
    calls: own.length,
    byValue: 0,
  }));
  return { sites, siteOf: (pair) => indices.get(keyOf(pair)) ?? 0 };
}

function coarsestDtype(calls: Call[]): FloatDtype {
  const used = new Set(calls.map(precisionOf));
  // TensorFloat-32 has float16's digits.
  if (calls.some(({ reducedMatmul }) => reducedMatmul)) used.add('float16');
  return FLOAT_DTYPES.findLast((dtype) => used.has(dtype)) ?? 'float32';
}
