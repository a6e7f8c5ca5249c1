/**
 * Pairs the calls of two runs. Sites cannot be paired directly, because a fix may move lines,
 * rename modules or split a site in two.
 */
import type { Call, Capture, Process } from '../capture/capture';
import { counted } from '../model/format';
import { groupBy } from '../model/group-by';
import { sizeOf } from '../model/heads';
import { RUN_NAMES } from '../model/roles';
import type { Both, MatchedBy } from '../protocol/comparison';

export interface CallPair {
  calls: Both<Call>;
  matchedBy: MatchedBy;
}

export interface Pairing {
  pairs: CallPair[];
  /**
   * Unpaired calls. `trainsDifferently` means that both runs ran the step, with different calls.
   */
  left: { side: number; call: Call; reason: string; trainsDifferently: boolean }[];
}

const lineOf = ({ site }: Call): string | undefined => site.location?.text || undefined;

/** The most reliable key first. A call that lacks a key is tried with the next one. */
export const MATCH_KEYS: [MatchedBy, (call: Call) => string | undefined][] = [
  ['module-and-line', (call) => call.site.module && `${call.site.module}\n${lineOf(call) ?? ''}`],
  ['module', ({ site }) => site.module],
  ['line', lineOf],
  ['shape', ({ tensors: { q, v } }) => [q.shape.slice(-2), v.shape.slice(-2)].join()],
  ['order', () => 'any'],
];
const BY_NAME = MATCH_KEYS.filter(([name]) => name !== 'shape' && name !== 'order');

/** For a run that makes more passes, or has more layers. */
const BY_WHOLE_SHAPE: typeof MATCH_KEYS = [
  ['order', ({ tensors: { q } }) => [sizeOf(q.shape), q.shape.slice(-2)].join()],
];

export function pairCalls(captures: Both<Capture>): Pairing {
  const pairing: Pairing = { pairs: [], left: [] };
  const byProcess = captures.map(({ calls }) => {
    const groups = groupBy(
      calls.filter(({ isRepeat }) => !isRepeat),
      ({ process }) => process,
    );
    return [...groups.values()];
  });
  const byRank = byProcess.map((processes) =>
    groupBy(processes, ([{ process }]) => process.rank ?? 0),
  );
  for (const rank of new Set(byRank.flatMap((ranks) => [...ranks.keys()]))) {
    const [ours, theirs] = byRank.map((ranks) => ranks.get(rank) ?? []);
    for (let at = 0; at < Math.max(ours.length, theirs.length); at++)
      pairProcesses([ours.at(at) ?? [], theirs.at(at) ?? []], pairing);
  }
  return pairing;
}

function pairProcesses(calls: Both<Call[]>, pairing: Pairing): void {
  const processes = calls.map((own) => own.at(0)?.process);
  const lastSteps = calls.map((own) => own.at(-1)?.step ?? -1);
  const byStep = calls.map((own) => groupBy(own, ({ step }) => step));
  for (const step of new Set(byStep.flatMap((steps) => [...steps.keys()]))) {
    const made = byStep.map((steps) => steps.get(step) ?? []);
    const isCutShort = [0, 1].map(
      (side) => step === lastSteps[side] && endedEarly(processes[side]),
    );
    const rest = pairInStep(made, isCutShort, pairing.pairs);
    rest.forEach((own, side) => {
      const [other, name] = [processes[1 - side], RUN_NAMES[1 - side]];
      let reason: string | undefined;
      if (!other) reason = `${name} has no calls in such a rank or process`;
      else if (other.isWatched && step <= other.steps)
        reason = `${name} was a watch, which logs only some calls`;
      else if (step > lastSteps[1 - side] || isCutShort[1 - side]) reason = `${name} had ended`;
      for (const [trains, alike] of groupBy(own, isTraining)) {
        const instead = rest[1 - side].filter((call) => isTraining(call) === trains);
        const why = {
          reason: reason ?? describeUnpaired(name, instead.length, alike.length),
          trainsDifferently: trains && !reason,
        };
        for (const call of alike) pairing.left.push({ side, call, ...why });
      }
    });
  }
}

function describeUnpaired(name: string, made: number, inPlaceOf: number): string {
  return made > 0
    ? `${name} made ${counted(made, 'call')} in place of ${inPlaceOf}, so they cannot be paired`
    : `${name} made no such call in the same step`;
}

/** Returns the calls that are left. */
function pairInStep(made: Call[][], isCutShort: boolean[], pairs: CallPair[]): Call[][] {
  if (
    made.some(
      (own) =>
        own.length > 0 &&
        own.every(({ process }) => process.steps === 0 && !process.backwardException),
    )
  ) {
    // In a script that never runs backward, it does not matter whether gradients are on.
    const rest = pairOn(made, MATCH_KEYS, isCutShort, pairs);
    return rest[0].length < made[0].length
      ? rest
      : pairOn(rest, BY_WHOLE_SHAPE, [true, true], pairs);
  }
  // Evaluation between two steps must not shift the training calls.
  const [training, others] = [true, false].map((trains) => {
    const alike = made.map((own) => own.filter((call) => isTraining(call) === trains));
    return pairOn(alike, MATCH_KEYS, isCutShort, pairs);
  });
  const left = training.map((own, side) => [...own, ...others[side]].sort((a, b) => a.id - b.id));
  // A layer that is frozen in one run trains in the other. After its last step, a run only evaluates.
  const doBothTrain = made.every((own) => own.some(isTraining));
  return doBothTrain ? pairOn(left, BY_NAME, [false, false], pairs) : left;
}

/** Returns the unpaired calls. Groups of unequal size are paired only if a run ended early. */
function pairOn(
  made: Call[][],
  matchKeys: typeof MATCH_KEYS,
  isCutShort: boolean[],
  pairs: CallPair[],
): Call[][] {
  let rest = made;
  for (const [matchedBy, keyOf] of matchKeys) {
    const [ours, theirs] = rest.map((own) => groupBy(own, keyOf));
    const paired = new Set<Call>();
    for (const [key, a] of ours) {
      const b = key === undefined ? [] : (theirs.get(key) ?? []);
      if (a.length !== b.length && !isCutShort[a.length < b.length ? 0 : 1]) continue;
      a.slice(0, b.length).forEach((call, at) => {
        pairs.push({ calls: [call, b[at]], matchedBy });
        paired.add(call).add(b[at]);
      });
    }
    rest = rest.map((own) => own.filter((call) => !paired.has(call)));
  }
  return rest;
}

/** A watch logs the call that ended it, and not those before it in the step. */
export function endedEarly(process: Process | undefined): boolean {
  return Boolean(process && !process.isWatched && (process.exception ?? !process.hasEnded));
}

function isTraining({ learned = [], backward }: Call): boolean {
  return backward !== undefined || learned.some((role) => role !== 'mask');
}
