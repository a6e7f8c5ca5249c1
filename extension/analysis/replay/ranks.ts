/** Tells the rank where a fault began from those that got it from another. */
import type { Capture, Process } from '../../capture/capture';
import { listed } from '../../model/format';
import { firstWeightOrigin } from '../read/loss-scale';
import { byTime, type Fault, firstNonfinite, isInBackward } from './fault';

const RANKS_LISTED = 8;

export function ranksOf({ processes }: Capture): number[] {
  const ranks = new Set(processes.flatMap(({ rank }) => rank ?? []));
  return [...ranks].sort((a, b) => a - b);
}

/** The job's ranks that have no record here, as on a node that does not share the capture's disk. */
export function unrecordedRanksOf(capture: Capture): number[] {
  const recorded = new Set(ranksOf(capture));
  const length = Math.max(0, ...capture.processes.map(({ worldSize = 0 }) => worldSize));
  return Array.from({ length }, (_, rank) => rank).filter((rank) => !recorded.has(rank));
}

export function onRank({ rank }: Process): string {
  return rank === undefined ? '' : ` on rank ${rank}`;
}

/** "ranks 0, 2 and 3" */
export function describeRanks(ranks: number[]): string {
  if (ranks.length > RANKS_LISTED) return `${ranks.length} ranks`;
  return `rank${ranks.length > 1 ? 's' : ''} ${listed(ranks.map(String))}`;
}

/** Each process has its own clock, but within a step forward comes first, and making before receiving. */
function orderInStep({ kind, role }: Fault): number {
  return 2 * Number(isInBackward(role)) + Number(kind !== 'produced');
}

export function inOrderAcrossRanks(faults: Fault[]): Fault[] {
  const firsts = new Map<Process, Map<number, number>>();
  const sorted = [...faults].sort(byTime);
  for (const fault of sorted.filter(({ kind }) => kind !== 'inaccurate')) {
    const byStep = firsts.get(fault.call.process) ?? new Map<number, number>();
    if (!byStep.has(fault.step)) byStep.set(fault.step, orderInStep(fault));
    firsts.set(fault.call.process, byStep);
  }
  const turn = ({ call, step }: Fault): number => firsts.get(call.process)?.get(step) ?? 0;
  return sorted.sort((a, b) => a.step - b.step || turn(a) - turn(b) || a.time - b.time);
}

export interface Spread {
  /** Ranks whose own attention went the same way in the same step. */
  alike: number[];
  receivers: number[];
  /** It came with the weights, which every rank shares, and nothing shows who spoiled them. */
  isUnplaced: boolean;
}

export function spreadOf(root: Fault, { processes, calls }: Capture): Spread {
  const own = root.call.process;
  const faults = calls.flatMap((call) => firstNonfinite(call) ?? []).sort(byTime);
  const firstOf = (process: Process): Fault | undefined =>
    faults.find(({ call, step }) => call.process === process && step >= root.step);
  const isAlike = (fault: Fault | undefined): boolean =>
    fault?.step === root.step && orderInStep(fault) === orderInStep(root);
  const others = processes.filter(
    (process) => process !== own && process.rank !== undefined && process.test === own.test,
  );
  const ranks = (some: Process[]): number[] =>
    some.flatMap(({ rank }) => rank ?? []).sort((a, b) => a - b);
  const hasReceived = (process: Process): boolean =>
    !isAlike(firstOf(process)) &&
    ((process.receivedAt ?? -1) >= root.step || firstOf(process) !== undefined);
  return {
    alike: ranks(others.filter((process) => isAlike(firstOf(process)))),
    receivers: ranks(others.filter(hasReceived)),
    isUnplaced: root.call.origin?.kind === 'leaf' && !firstWeightOrigin(own),
  };
}

export function describeSpread(rank: number, { alike, receivers, isUnplaced }: Spread): string {
  if (isUnplaced) return 'The ranks share their weights, so this does not show on which it began.';
  const began = describeRanks([rank, ...alike].sort((a, b) => a - b));
  const rest = receivers.length
    ? `; ${describeRanks(receivers)} only received it, when the ranks exchanged their results`
    : '';
  return `It began on ${began}${rest}.`;
}
