/** Goes through two runs in the order in which things happened, and finds where they part. */
import type { Kernels } from '../../kernels/attention';
import { precisionOf } from '../analysis/read/head-group';
import type { Call, Capture } from '../capture/capture';
import { groupBy } from '../model/group-by';
import { FLOAT_DTYPES, type FloatDtype } from '../model/precision';
import type { Both, ComparedRuns, Parting, SitePair } from '../protocol/comparison';
import { AlignedCalls, both } from './aligned';
import { cutIn } from './graph';
import { describeSplit, type Moment } from './messages';
import { type CallPair, GROUNDS, pairCalls } from './pairing';
import { comparePass, exceptionIn, type Phase, type Split } from './passes';
import { drawnTensorsOf } from './picture';
import { siteNameOf, summarise, type Tally } from './summary';

/** More would not fit a list to choose from. The pair where the runs part is always among them. */
const MOST_DRAWN = 500;

export interface ComparisonOptions {
  kernels: Kernels;
  now: () => number;
  /** Past it, calls are compared by their norms alone. */
  budgetMs: number;
}

interface Pass {
  of: CallPair;
  phase: Phase;
  step: number;
  time: number;
}

export async function compareRuns(
  captures: Both<Capture>,
  { kernels, now, budgetMs }: ComparisonOptions,
): Promise<ComparedRuns> {
  const deadline = now() + budgetMs;
  const hasTime = (): boolean => now() < deadline;
  const pairing = pairCalls(captures);
  const { sites, siteOf } = sitesOf(pairing.pairs);
  const dtype = coarsestDtype(captures.flatMap(({ calls }) => calls));
  const tally: Tally = {
    dtype,
    largest: 0,
    late: 0,
    backwards: 0,
    skipped: new Set(),
    folded: 0,
    mayPartEarlier: false,
  };
  const drawn: ComparedRuns['drawn'] = [];
  const parted = new Set<CallPair>();
  let first: Parting | undefined;
  let driftsSince: number | undefined;

  for (const [order, { of, phase, step }] of passesInOrder(pairing.pairs).entries()) {
    if (parted.has(of)) continue;
    const [pair, site] = [new AlignedCalls(of.calls, captures), siteOf(of)];
    const outcome = await comparePass(pair, phase, { kernels, dtype, hasTime });
    const { split } = outcome;
    if (split) {
      parted.add(of);
      sites[site].partsAt ??= { step, stage: split.stage };
      first ??= partingOf(split, { pair, phase, outcome, isFirst: order === 0, driftsSince }, site);
    } else if (outcome.largest > 0) driftsSince ??= step;
    if (!first && !outcome.isByValue) tally.mayPartEarlier = true;
    tally.largest = Math.max(tally.largest, outcome.largest);
    for (const tensor of outcome.skipped) tally.skipped.add(tensor);
    if (phase === 'backward') {
      tally.backwards++;
      continue;
    }
    sites[site].byValue += Number(outcome.isByValue);
    tally.late += Number(!outcome.isByValue && pair.hasValues('q'));
    tally.folded += Number(pair.folded !== undefined);
    const [tensors, calls] = [drawnTensorsOf(pair), both(of.calls, ({ id }) => id)];
    const headsPerSample = Math.max(...pair.sides.map(({ grid }) => grid.heads));
    if (tensors.length > 0)
      drawn.push({ calls, site, step, headsPerSample, heads: pair.heads, tensors });
  }
  return {
    comparison: summarise(captures, { pairing, sites, first, tally }),
    drawn: drawn.filter(({ calls }, at) => at < MOST_DRAWN || calls[0] === first?.calls[0]),
  };
}

function partingOf(split: Split, moment: Moment, site: number): Parting {
  const { stage, gap, changes } = split;
  const [call] = moment.pair.calls;
  return {
    stage,
    site,
    calls: both(moment.pair.calls, ({ id }) => id),
    step: (moment.phase === 'backward' ? call.backward?.step : undefined) ?? call.step,
    difference: gap && Object.assign({}, gap, { flat: undefined, isInReplays: undefined }),
    changes: [...changes.meaning, ...changes.others],
    ...describeSplit(split, moment),
  };
}

/** A later layer's forward pass comes before an earlier one's backward. Ranks go abreast. */
function passesInOrder(pairs: CallPair[]): Pass[] {
  const passes = pairs.flatMap((of): Pass[] => {
    const [{ step, time, backward }, other] = of.calls;
    const forward: Pass = { of, phase: 'forward', step, time };
    const hasBackward = of.calls.every((call) => call.backward ?? exceptionIn(call, 'backward'));
    if (!hasBackward && !cutIn(of.calls)) return [forward];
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

function sitesOf(pairs: CallPair[]): { sites: SitePair[]; siteOf: (pair: CallPair) => number } {
  const keyOf = ({ calls }: CallPair): string => calls.map(({ site }) => site.id).join();
  const groups = groupBy(
    pairs.toSorted((a, b) => a.calls[0].id - b.calls[0].id),
    keyOf,
  );
  const indices = new Map([...groups.keys()].map((key, at) => [key, at]));
  const weakestFirst = GROUNDS.map(([name]) => name).reverse();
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
