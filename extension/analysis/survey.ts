/** Replays every kept call, as many heads of each as the time allows. */
import type { Kernels } from '../../kernels/attention';
import type { Call, Capture, TensorSource } from '../capture/capture';
import type { HeadIndex } from '../model/heads';
import { GRADIENT_ROLES, type KeptCall } from '../protocol/heatmap';
import { gridOf } from './call-reader';
import {
  type Comparison,
  confirm,
  confirmWorstRows,
  type Measure,
  modelledError,
  REFERENCE_WORK_LIMIT,
  screen,
  screenAll,
  workOfSpecimen,
} from './compare';
import { type Fault, faultOf, firstNonfinite } from './fault';
import {
  groupsOf,
  groupWith,
  isRepeatable,
  isReplayable,
  loadResults,
  loadSpecimen,
  mayDiffer,
  type Specimen,
} from './specimen';

/** Once one head is known to be wrong, how many multiply-adds go into finding a worse one. */
const SEARCH_WORK = 2e8;
/** Multiply-adds that are screened together, and the least that a head counts for. */
const BATCH_WORK = 4e8;
const SMALLEST_WORK = 1e7;

export interface SurveyOptions {
  kernels: Kernels;
  now: () => number;
  budgetMs: number;
  onProgress?: (done: number, total: number) => void;
}

export interface CallSurvey {
  call: Call;
  compared: 'gradients' | 'output' | 'nothing';
  headsCompared: number;
  /** Heads that differ from the kernels' replay, and that the reference could not settle. */
  unsettled: number;
  largestError: number;
  worst: KeptCall['worst'];
  fault?: Fault | undefined;
  /** Where it is not the attention that the replay computes, which its author may intend. */
  departure?: Fault;
  /** The keep-mask that the probe recovered does not give the call's output. */
  keepMaskDiffers?: boolean;
}

export async function surveyCapture(
  capture: Capture,
  options: SurveyOptions,
): Promise<CallSurvey[]> {
  const { kernels, now, budgetMs, onProgress } = options;
  const calls = capture.calls.filter(isReplayable);
  const end = now() + budgetMs;
  const surveys: CallSurvey[] = [];
  for (const call of calls) {
    onProgress?.(surveys.length, calls.length);
    const share = (end - now()) / (calls.length - surveys.length);
    const deadline = now() + share;
    const survey: CallSurvey = {
      ...{ call, compared: 'nothing', headsCompared: 0, unsettled: 0, largestError: 0 },
      worst: { sample: 0, head: 0, role: 'dq' },
    };
    const nonfinite = firstNonfinite(call);
    if (nonfinite) await examineNonfinite(survey, nonfinite, capture.source, kernels);
    else if (isRepeatable(call) && call.stored.out) {
      await compareHeads(survey, capture.source, kernels, () => now() < deadline);
    }
    surveys.push(survey);
  }
  return surveys;
}

async function examineNonfinite(
  survey: CallSurvey,
  first: Fault,
  source: TensorSource,
  kernels: Kernels,
): Promise<void> {
  const { call } = survey;
  const groups = groupsOf(call);
  let most = 0;
  for (const group of groups) {
    for (const { role, members, measured } of loadResults(call, source, group)) {
      let count = 0;
      for (const value of measured) count += Number(!Number.isFinite(value));
      if (role === 'out' || count <= most) continue;
      most = count;
      survey.worst = { ...group[members[0]], role };
    }
  }
  const group = groupWith(groups, first);
  if (first.kind !== 'produced' || !group) return;
  const specimen = loadSpecimen(call, source, group);
  // A NaN output makes grad_output NaN as well, which has no place in the replay.
  if (first.role === 'out') for (const { head } of specimen.heads) head.gradOut = undefined;
  const comparison = await screen(specimen, kernels);
  const measure = comparison.measures.find(
    ({ role, state }) => role === first.role && state === 'nonfinite',
  );
  survey.fault = measure && faultOf(call, comparison, measure);
}

async function compareHeads(
  survey: CallSurvey,
  source: TensorSource,
  kernels: Kernels,
  hasTime: () => boolean,
): Promise<void> {
  const { call } = survey;
  let spentOnConfirming = 0;
  let worstError = -1;
  let modelFault: (() => number | undefined) | undefined;
  for await (let comparison of screenInTime(call, source, kernels, hasTime)) {
    if (comparison.measures.length === 0) return;
    survey.compared = comparison.measures.some(({ role }) => role !== 'out')
      ? 'gradients'
      : 'output';
    const { heads } = comparison.specimen;
    survey.headsCompared += heads.length;

    if (comparison.measures.some(({ state }) => state === 'suspect')) {
      if (survey.fault && spentOnConfirming > SEARCH_WORK) continue;
      const work = workOfSpecimen(comparison.specimen);
      spentOnConfirming += work;
      const isWhole = work <= REFERENCE_WORK_LIMIT;
      comparison =
        (isWhole ? confirm(comparison.specimen) : confirmWorstRows(comparison)) ?? comparison;
      const wrong = mostTelling(comparison);
      if (wrong && mayDiffer(call, wrong.role)) {
        const compared = wrong.role === 'out' ? 'nothing' : 'output';
        const departure = faultOf(call, comparison, wrong);
        Object.assign(survey, { compared, departure, fault: undefined, largestError: 0 });
        survey.worst = { sample: departure.sample, head: departure.head, role: 'dq' };
        return;
      }
      // The mask was drawn again, not observed, so only an output that agrees vouches for it.
      if (call.dropout > 0 && wrong?.role === 'out') {
        Object.assign(survey, { compared: 'nothing', keepMaskDiffers: true, fault: undefined });
        return;
      }
      if (wrong && wrong.error > (survey.fault?.replay?.error ?? 0)) {
        survey.fault = faultOf(call, comparison, wrong);
        modelFault = modelledError.bind(null, comparison, wrong, call.backend);
      }
      if (!wrong && !isWhole) survey.unsettled += heads.length;
    }

    for (const measure of comparison.measures) {
      if (measure.noise < 1 || measure.state === 'wrong')
        survey.largestError = Math.max(survey.largestError, measure.error);
      const role = GRADIENT_ROLES.find((gradient) => gradient === measure.role);
      if (!role || measure.noise >= 1 || measure.error <= worstError) continue;
      worstError = measure.error;
      survey.worst = { ...comparison.specimen.heads[measure.members[0]].index, role };
    }
  }
  const { fault } = survey;
  if (fault?.replay) fault.replay.modelledError = modelFault?.();
  const role = GRADIENT_ROLES.find((gradient) => gradient === fault?.role);
  if (fault) survey.worst = { sample: fault.sample, head: fault.head, role: role ?? 'dq' };
}

/** The likeliest heads come whatever the time. Small ones share a dispatch. */
async function* screenInTime(
  call: Call,
  source: TensorSource,
  kernels: Kernels,
  hasTime: () => boolean,
): AsyncGenerator<Comparison> {
  const load = (group: HeadIndex[]): Specimen => loadSpecimen(call, source, group);
  const { likeliest, others } = inOrderOfRisk(call);
  const first = likeliest.map(load);
  yield* await screenAll(first, kernels);
  const work = Math.max(SMALLEST_WORK, ...first.map(workOfSpecimen));
  const atOnce = Math.ceil(BATCH_WORK / work);
  for (let start = 0; start < others.length && hasTime(); start += atOnce) {
    for (const comparison of await screenAll(
      others.slice(start, start + atOnce).map(load),
      kernels,
    )) {
      if (hasTime()) yield comparison;
    }
  }
}

/** A wrong output comes before its consequences, and a well-conditioned result before a noisy one. */
function mostTelling({ measures }: Comparison): Measure | undefined {
  const rank = ({ role, noise }: Measure): number => (role === 'out' ? 2 : Number(noise < 1));
  const wrong = measures.filter(({ state }) => state === 'wrong');
  return wrong.sort((a, b) => rank(b) - rank(a) || b.error - a.error).at(0);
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
