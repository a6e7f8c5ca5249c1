/** Compares the forward or the backward pass of two calls: first what went in, then what came out. */
import type { Kernels } from '../../kernels/attention';
import type { Call } from '../capture/capture';
import type { ScriptException } from '../capture/schema';
import type { FloatDtype } from '../model/precision';
import type { ComparedTensor, Stage } from '../protocol/comparison';
import type { AlignedCalls } from './aligned';
import { type Changes, changesIn } from './changes';
import {
  excessOf,
  type Mismatch,
  mismatchesByHead,
  mismatchInNorms,
  noiseInNorms,
  worstFirst,
} from './distance';
import { missingGradientIn } from './graph';
import { checkByReplay } from './replay';

export type Phase = 'forward' | 'backward';

const PASSES = {
  forward: { given: ['q', 'k', 'v'], made: ['out'], stages: ['inputs', 'output'] },
  backward: {
    given: ['gradOut'],
    made: ['dq', 'dk', 'dv', 'dbias'],
    stages: ['grad-output', 'gradients'],
  },
} satisfies Record<Phase, Record<'given' | 'made', ComparedTensor[]> & { stages: Stage[] }>;

/** Where a call as a whole shows only rounding, one head may be this many times over the tolerance. */
const WORST_HEAD = 8;

export interface Divergence {
  stage: Stage;
  mismatch?: Mismatch;
  changes: Changes;
}

export interface PassOutcome {
  divergence?: Divergence;
  /** The largest difference that is within rounding: in what was given, and in all. */
  inGiven: number;
  largest: number;
  isByValue: boolean;
  /** Tensors that both runs have, in shapes that cannot be compared. */
  skipped: ComparedTensor[];
}

export interface PassOptions {
  kernels: Kernels;
  /**
   * The least precise dtype in either run, since one call's rounding reaches the next call's
   * inputs.
   */
  dtype: FloatDtype;
  /** Once this is false, no values are read and nothing is replayed. */
  hasTime: () => boolean;
}

/** What solving the call, or the first at its site, has shown. `Layer` describes these. */
export type KnownOfPass = Partial<Record<'isEquivalent' | 'isReordered' | 'isRounding', boolean>>;

export async function comparePass(
  pair: AlignedCalls,
  phase: Phase,
  options: PassOptions,
  { isEquivalent, isReordered, isRounding }: KnownOfPass = {},
): Promise<PassOutcome> {
  const { stages } = PASSES[phase];
  // In another layout, the output and its gradient still have the same norms.
  const isByNorms = Boolean(isReordered && isEquivalent);
  const isCompared = (tensor: ComparedTensor): boolean =>
    isByNorms
      ? tensor === 'out' || tensor === 'gradOut'
      : !(isEquivalent && /^d?[qk]$/.test(tensor));
  const mismatchesOf = (tensor: ComparedTensor): Mismatch[] => {
    if (!isByNorms) return mismatchesIn(pair, tensor, options);
    const inNorms = pair.hasWholeFacts && mismatchInNorms(pair, tensor, options.dtype);
    return inNorms ? [inNorms] : [];
  };
  const [given, made] = [PASSES[phase].given, PASSES[phase].made].map((own) =>
    own.filter(isCompared),
  );
  const outcome: PassOutcome = { inGiven: 0, largest: 0, isByValue: false, skipped: [] };
  const allowed = isRounding ? WORST_HEAD : 1;
  const measure = (tensors: ComparedTensor[]): Mismatch[] => {
    const mismatches = worstFirst(tensors.flatMap(mismatchesOf));
    for (const mismatch of mismatches.filter((each) => excessOf(each) <= allowed))
      outcome.largest = Math.max(outcome.largest, mismatch.relative ?? 0);
    outcome.isByValue ||= mismatches.some(({ from }) => from === 'values');
    return mismatches.filter((mismatch) => excessOf(mismatch) > allowed);
  };
  const divergence = (stage: Stage, mismatch?: Mismatch): PassOutcome => ({
    ...outcome,
    divergence: { stage, mismatch, changes: changesIn(pair, mismatch?.flat) },
  });

  const inInputs = measure(given).at(0);
  outcome.inGiven = outcome.largest;
  const [a, b] = pair.calls.map((call) => exceptionIn(call, phase));
  if (Boolean(a) !== Boolean(b)) return divergence('raised', inInputs);
  if (inInputs) return divergence(stages[0], inInputs);
  if (phase === 'backward' && missingGradientIn(pair.calls)) return divergence('graph');

  const comparable = made.filter((tensor) => isByNorms || pair.isComparable(tensor));
  outcome.skipped = made.filter((tensor) => pair.factsOf(tensor) && !comparable.includes(tensor));
  const candidates = measure(comparable);
  const mismatch = await firstBeyondRounding(pair, candidates, options);
  if (!mismatch)
    return { ...outcome, largest: Math.max(outcome.largest, candidates.at(0)?.relative ?? 0) };
  const changes = changesIn(pair, mismatch.flat);
  let stage: Stage = stages[1];
  if (phase === 'forward' && changes.meaning.length > 0) stage = 'arguments';
  else if (mismatch.isInReplays)
    stage = outcome.inGiven > 0 || phase === 'backward' ? 'amplified' : 'arguments';
  return { ...outcome, divergence: { stage, mismatch, changes } };
}

/** A backward pass that raised before it came to this call counts too. */
export function exceptionIn(call: Call, phase: Phase): ScriptException | undefined {
  const { raised, backward, process, step } = call;
  if (raised?.phase === phase) return raised.exception;
  const isUnreached = phase === 'backward' && !backward && step === process.steps;
  return isUnreached ? process.backwardException : undefined;
}

function mismatchesIn(
  pair: AlignedCalls,
  tensor: ComparedTensor,
  options: PassOptions,
): Mismatch[] {
  if (!pair.factsOf(tensor)) return [];
  if (!pair.hasSameShape(tensor)) return [{ tensor, kind: 'shape', from: 'norms' }];
  const isByValue = options.hasTime() && pair.hasValues(tensor);
  const byHead = isByValue ? mismatchesByHead(pair, tensor, options.dtype) : [];
  const isComplete = isByValue && pair.sharesEveryHead;
  const inNorms = !isComplete && pair.hasWholeFacts && mismatchInNorms(pair, tensor, options.dtype);
  return inNorms ? [...byHead, inNorms] : byHead;
}

async function firstBeyondRounding(
  pair: AlignedCalls,
  candidates: Mismatch[],
  { dtype, kernels, hasTime }: PassOptions,
): Promise<Mismatch | undefined> {
  // The largest relative differences may be in heads that hold only noise, so try each in turn.
  for (const mismatch of candidates) {
    if (mismatch.from === 'norms') return mismatch;
    const replayed = hasTime() ? await checkByReplay(pair, mismatch, dtype, kernels) : undefined;
    const checked = replayed ?? {
      ...mismatch,
      ...(mismatch.rounding && {
        rounding: mismatch.rounding + noiseInNorms(pair, mismatch.tensor, dtype),
      }),
    };
    if (excessOf(checked) > 1) return checked;
  }
  return undefined;
}
