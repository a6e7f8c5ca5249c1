/** Decides whether each input passed, failed or was refused. */
import type { Head, Kernels } from '../../kernels/attention';
import { biasRow } from '../../kernels/masking';
import { groupsOf, type HeadGroup, loadHeadGroup } from '../analysis/read/head-group';
import {
  type Comparison,
  confirm,
  errorRank,
  hasState,
  type Measure,
  screenAll,
} from '../analysis/replay/compare';
import type { Call, TensorSource } from '../capture/capture';
import { type KernelInput, offsetsOf } from '../model/kernel-input';
import { GRADIENT_ROLES } from '../model/roles';
import type { KernelEvidence, ResultName } from '../protocol/kernel-tests';
import { callOf } from './call';
import type { Kernel } from './kernel';
import { hasEmptyRow } from './masks';
import { type Spread, spreadOf } from './spread';
import type { Phase, Raised, Reply } from './worker';

export interface Symptom {
  cause: KernelEvidence['cause'];
  phase: Phase;
  wrong: Partial<Record<ResultName, Spread>>;
}

export type Outcome =
  | { state: 'passed'; error: number; fillsEmptyRows: boolean }
  | { state: 'refused'; raised: Raised & { phase: Phase } }
  | { state: 'failed'; symptom: Symptom };

export interface Run {
  input: KernelInput;
  reply: Reply;
}

export const RESULTS = ['out', ...GRADIENT_ROLES] as const;
/** How compiled libraries word the checks of their arguments. */
const STATES_A_LIMIT = /support|requires|implement|only/i;
const UNUSED_ROWS: Raised & { phase: Phase } = {
  phase: 'forward',
  type: '',
  message: 'it leaves the output unwritten after the last offset, so such rows are not tested',
  isStatement: true,
};

export function wrongIn({ wrong }: Symptom): ResultName[] {
  return RESULTS.filter((role) => wrong[role]);
}

/** All the runs are replayed together. */
export async function judge(
  kernel: Kernel,
  runs: Run[],
  source: TensorSource,
  kernels: Kernels,
): Promise<Outcome[]> {
  const loaded = runs.map(({ input, reply }) => {
    const call = callOf(kernel, input, reply);
    const groups = call ? groupsOf(call).map((each) => loadHeadGroup(call, source, each)) : [];
    const hasUnwrittenTail = input.packing === 'unused rows' && isTailUnwritten(input, groups);
    const mayBeEmpty = input.packing === 'unused rows' || hasEmptyRow(kernel, input);
    const fillsEmptyRows = mayBeEmpty && groups.filter(excuseFilledRows).length > 0;
    return { call, groups, hasUnwrittenTail, fillsEmptyRows };
  });
  const screened = await screenAll(
    loaded.flatMap(({ groups }) => groups),
    kernels,
  );
  return runs.map((run, at): Outcome => {
    const { call, groups, hasUnwrittenTail, fillsEmptyRows } = loaded[at];
    const comparisons = screened
      .splice(0, groups.length)
      .map((each) => (hasState(each, 'suspect') ? confirm(each.headGroup) : each));
    if (hasUnwrittenTail) return { state: 'refused', raised: UNUSED_ROWS };
    const symptom = symptomOf(run, call, comparisons);
    if (symptom) return { state: 'failed', symptom };
    if (run.reply.raised) return { state: 'refused', raised: run.reply.raised };
    const errors = comparisons.flatMap(({ measures }) => measures.filter(hasSize).map(errorRank));
    return { state: 'passed', error: Math.max(0, ...errors), fillsEmptyRows };
  });
}

/** A relative error says nothing where the true values are near zero, as dQ is for one key. */
function hasSize({ size, noise }: Measure): boolean {
  return size > 10 * noise;
}

function isWrong({ state, distance, noise }: Measure): boolean {
  return state === 'nonfinite' || (state === 'wrong' && distance > noise);
}

function symptomOf(
  { input, reply }: Run,
  call: Call | undefined,
  comparisons: Comparison[],
): Symptom | undefined {
  const { ended, raised, outside, changed, tensors } = reply;
  if (ended) return { cause: ended.how, phase: ended.phase, wrong: {} };
  if (!call) return tensors.out && { cause: 'shape', phase: 'forward', wrong: {} };
  const wrong: Symptom['wrong'] = {};
  for (const role of RESULTS) {
    const parts = comparisons.flatMap(({ headGroup, measures }) =>
      measures
        .filter((each) => each.role === role && isWrong(each))
        .map((measure) => ({ measure, index: headGroup.heads[measure.members[0]].index })),
    );
    if (parts.length > 0) wrong[role] = spreadOf(parts);
  }
  const isForward = wrong.out !== undefined || outside.some(({ phase }) => phase === 'forward');
  const phase = isForward || !call.stored.gradOut ? 'forward' : 'backward';
  if (changed.some(({ isInside }) => isInside)) return { cause: 'overwritten', phase, wrong };
  if (changed.length > 0 || outside.some((each) => each.phase === phase))
    return { cause: 'out-of-bounds', phase, wrong };
  if (Object.keys(wrong).length > 0) return { cause: 'values', phase, wrong };
  return raised && isAccident(raised, input)
    ? { cause: 'raised', phase: 'backward', wrong }
    : undefined;
}

/**
 * A backward pass that breaks on what its forward pass took has a fault. But a forward pass may
 * take grouped heads only because matmul broadcasts them.
 */
function isAccident({ isStatement, type, message }: Raised, { group }: KernelInput): boolean {
  return !isStatement && group === 1 && !STATES_A_LIMIT.test(`${type} ${message}`);
}

function isTailUnwritten(input: KernelInput, groups: HeadGroup[]): boolean {
  const used = offsetsOf(input, 'queries').at(-1) ?? 0;
  return groups.some(({ results }) =>
    results.some(
      ({ role, measured, columns }) =>
        role === 'out' && measured.subarray(used * columns).every(Number.isNaN),
    ),
  );
}

/**
 * A query with no key has no right answer. Zeros are compared as usual, and NaN is a fault. Where
 * the kernel gives other numbers, as a finite fill does, its gradients need only be finite.
 */
function excuseFilledRows(group: HeadGroup): boolean {
  let isFilled = false;
  for (const result of group.results.filter(({ role }) => role === 'out')) {
    const { columns, members } = result;
    result.measured = result.measured.slice();
    for (const query of emptyRowsOf(group.heads[members[0]].head)) {
      const row = result.measured.subarray(query * columns, (query + 1) * columns);
      if (!row.every(Number.isFinite) || row.every((value) => value === 0)) continue;
      row.fill(0);
      isFilled = true;
    }
  }
  if (isFilled) {
    group.results = group.results.filter(
      ({ role, measured }) => role === 'out' || !measured.every(Number.isFinite),
    );
  }
  return isFilled;
}

function emptyRowsOf(head: Head): number[] {
  const row = new Float64Array(head.keys);
  return Array.from({ length: head.queries }, (_, query) => query).filter((query) => {
    biasRow(head, query, row);
    return row.every((value) => value === -Infinity);
  });
}
