/** Compares the forward or the backward pass of two calls: first what went in, then what came out. */
import type { Kernels } from '../../kernels/attention';
import type { Call } from '../capture/capture';
import type { ScriptException } from '../capture/schema';
import type { FloatDtype } from '../model/precision';
import type { ComparedTensor, Stage } from '../protocol/comparison';
import type { AlignedCalls } from './aligned';
import { type Changes, changesIn } from './changes';
import { excessOf, type Gap, gapInNorms, gapsByHead, noiseInNorms, worstFirst } from './distance';
import { cutIn } from './graph';
import { weigh } from './replay';

export type Phase = 'forward' | 'backward';

const PASSES = {
  forward: { given: ['q', 'k', 'v'], made: ['out'], stages: ['inputs', 'output'] },
  backward: {
    given: ['gradOut'],
    made: ['dq', 'dk', 'dv', 'dbias'],
    stages: ['grad-output', 'gradients'],
  },
} satisfies Record<Phase, Record<'given' | 'made', ComparedTensor[]> & { stages: Stage[] }>;

export interface Split {
  stage: Stage;
  gap?: Gap;
  changes: Changes;
}

export interface PassOutcome {
  split?: Split;
  /** The largest difference that is within rounding: in what was given, and in all. */
  inGiven: number;
  largest: number;
  isByValue: boolean;
  /** Both runs have these, in shapes that cannot be compared. */
  skipped: ComparedTensor[];
}

export interface PassOptions {
  kernels: Kernels;
  /** The coarsest in either run, since one call's rounding is in the next one's inputs. */
  dtype: FloatDtype;
  /** Without it, no values are read and nothing is replayed. */
  hasTime: () => boolean;
}

export async function comparePass(
  pair: AlignedCalls,
  phase: Phase,
  options: PassOptions,
): Promise<PassOutcome> {
  const { given, made, stages } = PASSES[phase];
  const outcome: PassOutcome = { inGiven: 0, largest: 0, isByValue: false, skipped: [] };
  const measure = (tensors: ComparedTensor[]): Gap[] => {
    const gaps = worstFirst(tensors.flatMap((tensor) => gapsIn(pair, tensor, options)));
    for (const gap of gaps.filter((each) => excessOf(each) <= 1))
      outcome.largest = Math.max(outcome.largest, gap.relative ?? 0);
    outcome.isByValue ||= gaps.some(({ from }) => from === 'values');
    return gaps.filter((gap) => excessOf(gap) > 1);
  };
  const split = (stage: Stage, gap?: Gap): PassOutcome => ({
    ...outcome,
    split: { stage, gap, changes: changesIn(pair, gap?.flat) },
  });

  const arrived = measure(given).at(0);
  outcome.inGiven = outcome.largest;
  const [a, b] = pair.calls.map((call) => exceptionIn(call, phase));
  if (Boolean(a) !== Boolean(b)) return split('raised', arrived);
  if (arrived) return split(stages[0], arrived);
  if (phase === 'backward' && cutIn(pair.calls)) return split('graph');

  outcome.skipped = made.filter((tensor) => pair.factsOf(tensor) && !pair.isComparable(tensor));
  const suspects = measure(made.filter((tensor) => pair.isComparable(tensor)));
  const gap = await firstBeyondRounding(pair, suspects, options);
  if (!gap)
    return { ...outcome, largest: Math.max(outcome.largest, suspects.at(0)?.relative ?? 0) };
  const changes = changesIn(pair, gap.flat);
  let stage: Stage = stages[1];
  if (phase === 'forward' && changes.meaning.length > 0) stage = 'arguments';
  else if (gap.isInReplays)
    stage = outcome.inGiven > 0 || phase === 'backward' ? 'amplified' : 'arguments';
  return { ...outcome, split: { stage, gap, changes } };
}

/** A backward pass that raised before it came to this call counts too. */
export function exceptionIn(call: Call, phase: Phase): ScriptException | undefined {
  const { raised, backward, process, step } = call;
  if (raised?.phase === phase) return raised.exception;
  const isUnreached = phase === 'backward' && !backward && step === process.steps;
  return isUnreached ? process.backwardException : undefined;
}

function gapsIn(pair: AlignedCalls, tensor: ComparedTensor, options: PassOptions): Gap[] {
  if (!pair.factsOf(tensor)) return [];
  if (!pair.hasSameShape(tensor)) return [{ tensor, kind: 'shape', from: 'norms' }];
  const isByValue = options.hasTime() && pair.hasValues(tensor);
  const byHead = isByValue ? gapsByHead(pair, tensor, options.dtype) : [];
  const isComplete = isByValue && pair.sharesEveryHead;
  const inNorms = !isComplete && pair.hasWholeFacts && gapInNorms(pair, tensor, options.dtype);
  return inNorms ? [...byHead, inNorms] : byHead;
}

async function firstBeyondRounding(
  pair: AlignedCalls,
  suspects: Gap[],
  { dtype, kernels, hasTime }: PassOptions,
): Promise<Gap | undefined> {
  // The worst heads may be those that hold only noise.
  for (const gap of suspects) {
    if (gap.from === 'norms') return gap;
    const replayed = hasTime() ? await weigh(pair, gap, dtype, kernels) : undefined;
    const weighed = replayed ?? {
      ...gap,
      ...(gap.rounding && { rounding: gap.rounding + noiseInNorms(pair, gap.tensor, dtype) }),
    };
    if (excessOf(weighed) > 1) return weighed;
  }
  return undefined;
}
