/** The kernels find suspects; only the float64 reference can call one wrong. */
import type { Kernels, Replay } from '../../kernels/attention';
import { replayAs } from '../../kernels/backend-replay';
import { workOf } from '../../kernels/masking';
import { replayReference } from '../../kernels/reference';
import { BACKENDS } from '../model/backend-choice';
import { difference, type Floats, normOf, rowNorms } from '../model/matrix';
import { isByQuery, narrowToRows, type Result, type Specimen } from './specimen';
import { ERROR_FLOOR, PLAIN_ERROR_RATIO, roundingNoise } from './tolerance';

/** Multiply-adds that the reference does in about ten seconds. Past it, only rows are confirmed. */
export const REFERENCE_WORK_LIMIT = 4e9;
/** Multiply-adds for one replay with a backend's rounding: about half a second. */
export const MODEL_WORK = 1e8;
const ROWS_CONFIRMED = 64;

export interface Measure extends Result {
  replayed: Floats;
  state: 'agrees' | 'suspect' | 'wrong' | 'nonfinite';
  /** The difference's norm over the replay's, or over the noise where that is larger. */
  error: number;
  /** Rounding noise on the same scale. At 1, the true values are smaller than their rounding. */
  noise: number;
  plainError?: number;
}

export interface Comparison {
  specimen: Specimen;
  replays: Replay[];
  measures: Measure[];
}

export function workOfSpecimen({ heads }: Specimen): number {
  return heads.length * workOf(heads[0].head);
}

export async function screen(specimen: Specimen, kernels: Kernels): Promise<Comparison> {
  return (await screenAll([specimen], kernels))[0];
}

export async function screenAll(specimens: Specimen[], kernels: Kernels): Promise<Comparison[]> {
  const replays = await kernels.replay(
    specimens.flatMap(({ heads }) => heads.map(({ head }) => head)),
  );
  return specimens.map((specimen) => measure(specimen, replays.splice(0, specimen.heads.length)));
}

export function confirm(specimen: Specimen): Comparison {
  const exact = measure(
    specimen,
    specimen.heads.map(({ head }) => replayReference(head)),
  );
  if (!hasState(exact, 'suspect')) return exact;
  const plain = specimen.heads.map(({ head }) => replayReference(head, 'float32'));
  for (const each of exact.measures.filter(({ state }) => state === 'suspect')) {
    const distance = normOf(difference(each.measured, each.replayed));
    const plainDistance = normOf(difference(sumOver(each, plain).map(Math.fround), each.replayed));
    const excused = PLAIN_ERROR_RATIO * plainDistance;
    each.plainError = (each.error * plainDistance) / distance;
    each.state =
      each.error > ERROR_FLOOR[specimen.dtype] + each.noise && distance > excused
        ? 'wrong'
        : 'agrees';
  }
  return exact;
}

/** For a head too long to replay whole in float64: the queries where the kernels differ most. */
export function confirmWorstRows({ specimen, measures }: Comparison): Comparison | undefined {
  const [worst] = measures
    .filter(({ role }) => isByQuery(role))
    .sort((a, b) => b.error - a.error) as (Measure | undefined)[];
  if (!worst) return undefined;
  const errors = rowNorms(difference(worst.measured, worst.replayed), worst.columns);
  const rows = [...errors.keys()].sort((a, b) => errors[b] - errors[a]).slice(0, ROWS_CONFIRMED);
  return confirm(narrowToRows(specimen, worst.members[0], rows));
}

/** The error that a model of this backend's rounding makes on the same input, where time allows. */
export function modelledError(
  { specimen }: Comparison,
  measure: Measure,
  backend: string | undefined,
): number | undefined {
  const { dtype, heads } = specimen;
  const modelled = BACKENDS.find((each) => each === backend);
  if (!modelled || dtype === 'float64' || workOfSpecimen(specimen) > MODEL_WORK) return undefined;
  const replays = heads.map(({ head }) => replayAs(modelled, dtype, head));
  const distanceOf = (values: Floats): number => normOf(difference(values, measure.replayed));
  return (measure.error * distanceOf(sumOver(measure, replays))) / distanceOf(measure.measured);
}

export function hasState({ measures }: Comparison, state: Measure['state']): boolean {
  return measures.some((each) => each.state === state);
}

function measure(specimen: Specimen, replays: Replay[]): Comparison {
  const noises = specimen.heads.map(({ head }, member) =>
    roundingNoise(head, replays[member], specimen.dtype),
  );
  const measures = specimen.results.map((result): Measure => {
    const replayed = sumOver(result, replays);
    const absoluteNoise = result.members.reduce(
      (sum, member) => sum + noises[member][result.role],
      0,
    );
    const size = Math.max(normOf(replayed), absoluteNoise);
    const error = normOf(difference(result.measured, replayed)) / size;
    const noise = absoluteNoise / size;
    // Half the limit, so that a float32 replay's own error cannot hide a borderline head.
    const agrees = error <= (ERROR_FLOOR[specimen.dtype] + noise) / 2;
    const finiteState = agrees ? 'agrees' : 'suspect';
    const state = result.measured.every(Number.isFinite) ? finiteState : 'nonfinite';
    return { ...result, replayed, state, error, noise };
  });
  return { specimen, replays, measures };
}

function sumOver({ role, members, measured }: Result, replays: Replay[]): Float64Array {
  const sum = new Float64Array(measured.length);
  for (const { out, gradients } of members.map((member) => replays[member])) {
    const part = role === 'out' ? out : gradients?.[role];
    if (part) for (let i = 0; i < sum.length; i++) sum[i] += part[i];
  }
  return sum;
}
