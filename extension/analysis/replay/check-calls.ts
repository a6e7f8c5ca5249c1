/** Replays the kept calls: the riskiest heads of each, then the others while the time lasts. */
import type { Kernels } from '../../../kernels/attention';
import type { Call, Capture, TensorSource } from '../../capture/capture';
import { groupBy } from '../../model/group-by';
import type { HeadIndex } from '../../model/heads';
import { GRADIENT_ROLES } from '../../model/roles';
import type { KeptCall } from '../../protocol/heatmap';
import { gridOf } from '../read/call-reader';
import {
  groupsOf,
  groupWith,
  isRepeatable,
  isReplayable,
  loadHeadGroup,
  loadResults,
  mayDiffer,
} from '../read/head-group';
import { MODEL_WORK, REFERENCE_WORK_LIMIT } from '../read/sampling';
import {
  type Comparison,
  confirm,
  confirmWorstRows,
  errorRank,
  gradientLostInRounding,
  hasState,
  isUnderNoise,
  jointError,
  type Measure,
  measurePlain,
  modelledDistance,
  screen,
  screenAll,
  workOfGroup,
} from './compare';
import { type Fault, faultOf, firstNonfinite } from './fault';
import { type SinkGradient, SinkGradients } from './sink-gradient';
import { isNegligible, PLAIN_ERROR_RATIO } from './tolerance';

/** Once one head is known to be wrong, how many multiply-adds go into finding a worse one. */
const SEARCH_WORK = 2e8;
/** Multiply-adds that are screened together, and the least that a head counts for. */
const BATCH_WORK = 4e8;
const SMALLEST_WORK = 1e7;
/** A site's first kept calls have their riskiest heads compared, whatever the time. */
const CALLS_ALWAYS_COMPARED = 8;

export interface CheckOptions {
  kernels: Kernels;
  now: () => number;
  budgetMs: number;
  onProgress?: (done: number, total: number) => void;
}

export interface CallCheck {
  call: Call;
  compared: 'gradients' | 'output' | 'nothing';
  headsCompared: number;
  /** Heads that differ from the kernels' replay, and that the reference could not settle. */
  unsettled: number;
  largestError: number;
  /** Over the samples that were compared. */
  errorByHead: Map<number, number>;
  /** The budget ended before its last head. */
  isOutOfTime?: boolean;
  worst: KeptCall['worst'];
  fault?: Fault | undefined;
  /** Where it is not the attention that the replay computes, which its author may intend. */
  deviation?: Fault;
  /** A gradient that is mostly error, where a plain softmax has none and rounding could explain it. */
  lostInRounding?: Fault | undefined;
  sinkGradients?: SinkGradient[];
  /** The keep-mask that the probe recovered does not give the call's output. */
  keepMaskDiffers?: boolean;
}

/** A kept call for which no time was left is left out. */
export async function checkCalls(capture: Capture, options: CheckOptions): Promise<CallCheck[]> {
  const { kernels, now, budgetMs, onProgress } = options;
  const queue = inTurns(capture.calls.filter(isReplayable));
  const end = now() + budgetMs;
  const checks: CallCheck[] = [];
  let open: HeadComparer[] = [];
  // Each call is counted twice: for its riskiest heads, and for the others.
  const report = (): void =>
    onProgress?.(Math.floor(checks.length - open.length / 2), queue.length);
  for (const { call, isDue } of queue) {
    if (!isDue && now() >= end) continue;
    report();
    const check: CallCheck = {
      call,
      compared: 'nothing',
      headsCompared: 0,
      unsettled: 0,
      largestError: 0,
      errorByHead: new Map(),
      worst: { sample: 0, head: 0, role: 'dq' },
    };
    checks.push(check);
    const nonfinite = firstNonfinite(call);
    if (nonfinite) await examineNonfinite(check, nonfinite, capture.source, kernels);
    else if (isRepeatable(call) && call.stored.out) {
      const comparer = new HeadComparer(check, capture.source, kernels);
      await comparer.compareRiskiest();
      open.push(comparer);
    }
  }
  // What one call leaves of its share goes to the others, in the next round if not in this one.
  const comparers = open;
  while ((open = open.filter(({ isDone }) => !isDone)).length > 0 && now() < end) {
    report();
    for (const [at, comparer] of open.entries()) {
      const deadline = now() + (end - now()) / (open.length - at);
      if (now() < end) await comparer.compareOthers(() => now() < deadline);
    }
  }
  for (const comparer of comparers) comparer.finish();
  return checks.sort((a, b) => a.call.id - b.call.id);
}

/**
 * Every site's first call, then every site's second, so that a site with many shapes leaves time
 * for the rest. A call is due if it is among the first, has failed, or has far larger scores.
 */
function inTurns(calls: Call[]): { call: Call; isDue: boolean }[] {
  const bySite = groupBy(calls, ({ site, stored }) => `${site.id} ${Boolean(stored.gradOut)}`);
  return [...bySite.values()]
    .flatMap((own) => {
      let largest = 0;
      return own.map((call, turn) => {
        const score = call.scores?.largest ?? 0;
        const isDue =
          turn < CALLS_ALWAYS_COMPARED || score > 2 * largest || Boolean(firstNonfinite(call));
        if (isDue) largest = Math.max(largest, score);
        return { call, isDue, turn };
      });
    })
    .sort((a, b) => Number(b.isDue) - Number(a.isDue) || a.turn - b.turn);
}

async function examineNonfinite(
  check: CallCheck,
  first: Fault,
  source: TensorSource,
  kernels: Kernels,
): Promise<void> {
  const { call } = check;
  const groups = groupsOf(call);
  let most = 0;
  for (const group of groups) {
    for (const { role, members, measured } of loadResults(call, source, group)) {
      let count = 0;
      for (const value of measured) count += Number(!Number.isFinite(value));
      if (role === 'out' || count <= most) continue;
      most = count;
      check.worst = { ...group[members[0]], role };
    }
  }
  const group = groupWith(groups, first);
  if (first.kind !== 'produced' || !group) return;
  const headGroup = loadHeadGroup(call, source, group);
  // A NaN output makes grad_output NaN as well, which has no place in the replay.
  if (first.role === 'out') for (const { head } of headGroup.heads) head.gradOut = undefined;
  const comparison = await screen(headGroup, kernels);
  const measure = comparison.measures.find(
    ({ role, state }) => role === first.role && state === 'nonfinite',
  );
  check.fault = measure && faultOf(call, comparison, measure);
}

/** Compares one call's heads in order of risk, and holds none of their values between turns. */
class HeadComparer {
  private readonly order: ReturnType<typeof inOrderOfRisk>;
  private readonly sinks: SinkGradients;
  private next = 0;
  private isStopped = false;
  private atOnce = 1;
  private spentOnConfirming = 0;
  private worstError = -1;
  private modelFault: (() => number | undefined) | undefined;

  constructor(
    private readonly check: CallCheck,
    private readonly source: TensorSource,
    private readonly kernels: Kernels,
  ) {
    this.order = inOrderOfRisk(check.call);
    this.sinks = new SinkGradients(check.call);
  }

  get isDone(): boolean {
    return this.isStopped || this.next >= this.order.others.length;
  }

  async compareRiskiest(): Promise<void> {
    const screened = await this.screen(this.order.likeliest);
    const work = Math.max(
      SMALLEST_WORK,
      ...screened.map(({ headGroup }) => workOfGroup(headGroup)),
    );
    this.atOnce = Math.ceil(BATCH_WORK / work);
    for (const comparison of screened) if (!this.isStopped) this.take(comparison);
    this.modelRounding();
  }

  /** At least one. Small ones share a dispatch. */
  async compareOthers(hasTime: () => boolean): Promise<void> {
    do {
      const groups = this.order.others.slice(this.next, this.next + this.atOnce);
      for (const comparison of await this.screen(groups)) {
        this.take(comparison);
        this.next++;
        if (this.isStopped || (hasState(comparison, 'suspect') && !hasTime())) break;
      }
    } while (!this.isDone && hasTime());
    this.modelRounding();
  }

  finish(): void {
    const { check } = this;
    const { fault } = check;
    if (!this.isDone) check.isOutOfTime = true;
    if (check.compared === 'gradients') check.sinkGradients = this.sinks.results(this.source);
    const role = GRADIENT_ROLES.find((gradient) => gradient === fault?.role);
    if (fault) check.worst = { sample: fault.sample, head: fault.head, role: role ?? 'dq' };
  }

  private screen(groups: HeadIndex[][]): Promise<Comparison[]> {
    const headGroups = groups.map((group) => loadHeadGroup(this.check.call, this.source, group));
    return screenAll(headGroups, this.kernels);
  }

  private modelRounding(): void {
    const replay = this.check.fault?.replay;
    if (replay && this.modelFault) replay.modelledDistance = this.modelFault();
    this.modelFault = undefined;
  }

  private take(screened: Comparison): void {
    const { check } = this;
    if (screened.measures.length === 0) {
      this.isStopped = true;
      return;
    }
    check.compared = screened.measures.some(({ role }) => role !== 'out') ? 'gradients' : 'output';
    check.headsCompared += screened.headGroup.heads.length;
    this.sinks.add(screened);
    const isSuspect = hasState(screened, 'suspect');
    if (isSuspect && check.fault && this.spentOnConfirming > SEARCH_WORK) {
      for (const measure of screened.measures) this.noteByHead(screened, measure);
      return;
    }
    const comparison = isSuspect ? this.settle(screened) : this.sharpened(screened);
    if (comparison) this.noteErrors(comparison);
    else this.isStopped = true;
    if (comparison && gradientLostInRounding(comparison))
      check.lostInRounding ??= this.confirmLostInRounding(comparison);
  }

  private confirmLostInRounding({ headGroup }: Comparison): Fault | undefined {
    const { call } = this.check;
    // Attention that is written out is itself the plain implementation.
    if (call.traits.isPlainAutograd || this.spentOnConfirming > SEARCH_WORK) return undefined;
    if (workOfGroup(headGroup) > REFERENCE_WORK_LIMIT) return undefined;
    this.spentOnConfirming += workOfGroup(headGroup);
    const exact = confirm(headGroup);
    const measure = gradientLostInRounding(exact);
    if (!measure) return undefined;
    measurePlain(headGroup, [measure]);
    const isPlainCorrect = PLAIN_ERROR_RATIO * (measure.plainDistance ?? 0) < measure.distance;
    return isPlainCorrect ? faultOf(call, exact, measure) : undefined;
  }

  /** Nothing, if the call turns out not to be what the replay computes. */
  private settle(screened: Comparison): Comparison | undefined {
    const { check } = this;
    const { call } = check;
    const work = workOfGroup(screened.headGroup);
    this.spentOnConfirming += work;
    const isWhole = work <= REFERENCE_WORK_LIMIT;
    const comparison =
      (isWhole ? confirm(screened.headGroup) : confirmWorstRows(screened)) ?? screened;
    const wrong = mostTelling(comparison);
    if (wrong && mayDiffer(call, wrong.role)) {
      const compared = wrong.role === 'out' ? 'nothing' : 'output';
      const deviation = faultOf(call, comparison, wrong);
      Object.assign(check, { compared, deviation, fault: undefined, largestError: 0 });
      check.errorByHead.clear();
      check.worst = { sample: deviation.sample, head: deviation.head, role: 'dq' };
      return undefined;
    }
    // The mask was drawn again, not observed, so it is right only if the output agrees.
    if (call.dropout > 0 && wrong?.role === 'out') {
      Object.assign(check, { compared: 'nothing', keepMaskDiffers: true, fault: undefined });
      check.errorByHead.clear();
      return undefined;
    }
    const known = check.fault?.replay;
    if (wrong && (!known || errorRank(wrong) > errorRank(known))) {
      check.fault = faultOf(call, comparison, wrong);
      this.modelFault = modelledDistance.bind(null, comparison, wrong, call.backend);
    }
    if (!wrong && !isWhole) check.unsettled += screened.headGroup.heads.length;
    return comparison;
  }

  /** A float32 replay has noise of its own, which is not to be reported as the call's. */
  private sharpened(screened: Comparison): Comparison {
    const { headGroup, measures, replays } = screened;
    const isNoisy =
      replays[0].out instanceof Float32Array &&
      measures.some(isUnderNoise) &&
      jointError(screened) > this.check.largestError;
    return isNoisy && workOfGroup(headGroup) <= MODEL_WORK ? confirm(headGroup) : screened;
  }

  private noteByHead(
    comparison: Comparison,
    measure: Measure,
  ): { error: number; isJoint: boolean } {
    const { headGroup } = comparison;
    const isJoint =
      measure.role !== 'out' && isUnderNoise(measure) && isNegligible(headGroup, measure);
    const error = isJoint ? jointError(comparison) : measure.error;
    const { errorByHead } = this.check;
    for (const member of error < Infinity ? measure.members : []) {
      const { head } = headGroup.heads[member].index;
      errorByHead.set(head, Math.max(errorByHead.get(head) ?? 0, error));
    }
    return { error, isJoint };
  }

  private noteErrors(comparison: Comparison): void {
    const { check } = this;
    for (const measure of comparison.measures) {
      const role = GRADIENT_ROLES.find((gradient) => gradient === measure.role);
      const { error, isJoint } = this.noteByHead(comparison, measure);
      if (error < Infinity) check.largestError = Math.max(check.largestError, error);
      if (!role || isJoint || error <= this.worstError) continue;
      this.worstError = error;
      check.worst = { ...comparison.headGroup.heads[measure.members[0]].index, role };
    }
  }
}

/** A wrong output comes before its consequences, and a well-conditioned result before a noisy one. */
function mostTelling({ measures }: Comparison): Measure | undefined {
  const rank = (each: Measure): number => (each.role === 'out' ? 2 : Number(!isUnderNoise(each)));
  const wrong = measures.filter(({ state }) => state === 'wrong');
  return wrong.sort((a, b) => rank(b) - rank(a) || errorRank(b) - errorRank(a)).at(0);
}

/** The heads with the largest score and the most masked rows, then an even spread of the rest. */
export function inOrderOfRisk(call: Call): Record<'likeliest' | 'others', HeadIndex[][]> {
  const groups = groupsOf(call);
  const grid = gridOf(call);
  const flagged = [call.scores?.largestIn ?? 0, call.backward?.maskedRowsIn]
    .map((flat) => (flat === undefined ? undefined : groupWith(groups, grid.fromFlat(flat))))
    .filter((group) => group !== undefined);
  const likeliest = [...new Set(flagged)];
  const goldenSpread = (position: number): number => (position * 0.6180339887) % 1;
  const others = [...groups.keys()]
    .sort((a, b) => goldenSpread(a) - goldenSpread(b))
    .map((position) => groups[position])
    .filter((group) => !likeliest.includes(group));
  return { likeliest, others };
}
