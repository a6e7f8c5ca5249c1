/** Replays kept calls with the rounding of a backend that did not run them. */
import type { Call, Capture } from '../../capture/capture';
import {
  type Backend,
  BACKEND_NAMES,
  type Choice,
  chooseBackend,
  mayPreferCudnn,
} from '../../model/backend-choice';
import { counted, listed } from '../../model/format';
import { COMMON_GPU, type Gpu } from '../../model/gpus';
import type { PredictionTarget } from '../../protocol/check-request';
import { formOf } from '../read/call-form';
import { CallReader } from '../read/call-reader';
import { asSeenBy, isReplayable } from '../read/head-group';
import { callsBySite } from '../read/places';
import { isAtRisk, mayGoNonfinite, type ModelledFailure, tryBackend } from './backend-trial';
import { type CheckOptions, inOrderOfRisk } from './check-calls';
import { firstNonfinite } from './fault';

/** A site's first wrong gradient and first non-finite one, of which there is at least one. */
export interface PredictedFailure {
  backend: Backend;
  gpu: Gpu | undefined;
  /** The site's call with the largest score. */
  peak: Call;
  wrong?: ModelledFailure | undefined;
  nonfinite?: ModelledFailure | undefined;
}

export interface Prediction {
  failures: PredictedFailure[];
  /** By site. */
  backends: Map<number, Backend[]>;
  /** By site, why some of its calls have no prediction. */
  gaps: Map<number, string>;
  notes: string[];
}

export async function predict(
  capture: Capture,
  options: CheckOptions & PredictionTarget,
): Promise<Prediction> {
  const { kernels, now, budgetMs, backend: named, gpu } = options;
  const choose = named
    ? (): Choice => ({ backend: named })
    : gpu && ((call: Call) => chooseBackend(formOf(call), gpu, call.process.torch?.version));
  const backends = new Map<number, Backend[]>();
  const gaps = new Map<number, string>();
  if (!choose) return { failures: [], backends, gaps, notes: [] };

  const bySite = callsBySite(capture);
  const reaches = reachesIn(bySite);
  const notes = new Set<string>();
  const atRisk: { call: Call; backend: Backend; later: Call[] }[] = [];
  for (const call of capture.calls) {
    if (!isReplayable(call) || !call.stored.gradOut || !hasFiniteInputs(call)) continue;
    if (!call.traits.usesSdpaBackends) {
      if (!call.traits.isPlainAutograd)
        gaps.set(
          call.site.id,
          `there is no prediction: the rounding of ${call.site.name} is not modelled`,
        );
      continue;
    }
    const choice = choose(call);
    if ('unknown' in choice) {
      gaps.set(call.site.id, `there is no prediction: ${choice.unknown}`);
      continue;
    }
    const { backend, caveat } = choice;
    if (caveat) notes.add(caveat);
    // What really ran is better evidence than its model.
    if (backend === call.backend && backend !== 'math') continue;
    if (gpu && !named && mayPreferCudnn(formOf(call), gpu, call.process.torch?.version)) {
      notes.add(`On ${gpu.name}, this PyTorch would pick cuDNN instead, which is not modelled.`);
    }
    if (named && !wouldTake(named, call))
      notes.add(`On a GPU, ${BACKEND_NAMES[named]} would refuse this call.`);
    backends.set(call.site.id, [...new Set(backends.get(call.site.id)).add(backend)]);
    const later = reaches.get(call) ?? [];
    if (backend !== 'math' && isAtRisk(call, later)) atRisk.push({ call, backend, later });
  }

  const failures = new Map<string, PredictedFailure>();
  const end = now() + budgetMs;
  let cutShort = 0;
  for (const [position, { call, backend, later }] of atRisk.entries()) {
    const key = [call.site.id, backend].join();
    const failure = failures.get(key) ?? { backend, gpu, peak: peakOf(call, bySite[call.site.id]) };
    const deadline = now() + (end - now()) / (atRisk.length - position);
    const { likeliest, others } = inOrderOfRisk(call);
    const sure = likeliest.flat().length;
    for (const [rank, index] of [...likeliest, ...others].flat().entries()) {
      if (failure.nonfinite || (rank >= sure && !mayGoNonfinite(call, later))) break;
      if (rank >= sure && now() > deadline) {
        cutShort++;
        break;
      }
      const head = asSeenBy(backend, new CallReader(call, capture.source).head(index));
      const trial = { call, index, head, backend, later };
      const found = await tryBackend(trial, kernels, !failure.wrong && rank < sure);
      failure.wrong ??= found.wrong;
      failure.nonfinite ??= found.nonfinite;
    }
    if (failure.wrong ?? failure.nonfinite) failures.set(key, failure);
  }
  if (cutShort > 0)
    notes.add(
      `The prediction had time for only the riskiest heads of ${counted(cutShort, 'call')}.`,
    );
  return {
    failures: [...failures.values()],
    backends,
    gaps,
    notes: [summaryOf(backends, gpu), ...notes],
  };
}

function hasFiniteInputs(call: Call): boolean {
  return (
    [undefined, 'produced'].includes(firstNonfinite(call)?.kind) && !call.tensors.gradOut?.nonfinite
  );
}

/** A kept call stands in for those that follow it at its site, up to the next one that was kept. */
function reachesIn(bySite: Call[][]): Map<Call, Call[]> {
  const reaches = new Map<Call, Call[]>();
  for (const calls of bySite) {
    let later: Call[] = [];
    for (const call of calls.toReversed()) {
      if (isReplayable(call)) reaches.set(call, later.toReversed());
      if (call.backward && isReplayable(call)) later = [];
      else if (call.backward) later.push(call);
    }
  }
  return reaches;
}

function peakOf(call: Call, atSite: Call[]): Call {
  const size = ({ scores }: Call): number => scores?.largest ?? 0;
  return atSite.reduce((peak, other) => (size(other) > size(peak) ? other : peak), call);
}

function summaryOf(backends: Prediction['backends'], gpu: Gpu | undefined): string {
  const target = gpu ? ` for ${gpu.name}` : '';
  if (backends.size === 0) return `No backend's rounding was predicted${target}.`;
  const picked = [...new Set([...backends.values()].flat())];
  const names = listed(picked.map((backend) => BACKEND_NAMES[backend]));
  const onlyMath =
    picked.join() === 'math' ? ' It saves its softmax, so there was nothing to model.' : '';
  return `Predicted${target}: ${names}, at ${counted(backends.size, 'call site')}.${onlyMath}`;
}

function wouldTake(backend: Backend, call: Call): boolean {
  if (backend !== 'flash' && backend !== 'efficient') return true;
  return 'backend' in chooseBackend({ ...formOf(call), enabled: [backend] }, COMMON_GPU);
}
