/** One model's attention call as parameters, from its projections on. A cause is a change to them. */
import type { Head, Kernels } from '../../../kernels/attention';
import { CallReader } from '../../analysis/read/call-reader';
import { precisionOf } from '../../analysis/read/head-group';
import type { Call } from '../../capture/capture';
import type { Operation } from '../../capture/operation-schema';
import { sizeOf } from '../../model/heads';
import type { Floats } from '../../model/matrix';
import { type FloatDtype, PRECISION } from '../../model/precision';
import type { Side } from '../side';
import { coarsest, type Trace } from '../trace/trace';
import type { RotaryHints } from './fit-rotation';
import { errorOf, type Heads, joinRows, rowsOf } from './heads';
import type { Rotation } from './rotation';
import { applied, fitStep, type Step } from './steps';

export const INPUTS = ['q', 'k', 'v'] as const;
export type Input = (typeof INPUTS)[number];

export interface Prepared {
  /** The rows that were projected in this pass, before any step. */
  projected: Heads;
  steps: Step[];
  /** The rows before those, as they were in a cache. */
  cached: Heads;
}

export interface Recipe extends Record<Input, Prepared> {
  /** Each head's mask, bias and dropout. Their q, k, v, scale and cap are not used. */
  heads: Head[];
  scale: number;
  softCap: number | undefined;
}

/** Which heads of a call are read, numbered across all samples. */
export interface Selection {
  flats: number[];
  heads: number;
}

export interface Model {
  call: Call;
  trace: Trace;
  recipe: Recipe;
  /** What the call was given, and what it returned. */
  recorded: Record<Input | 'out', Heads>;
  /** The operations after each projection, and those of the call with its masks. */
  paths: Record<Input, Operation[]>;
  own: Operation[];
  /** Of its projections. */
  dtype: FloatDtype;
}

export function toleranceFor(dtype: FloatDtype): number {
  return 1e-5 + 2 * PRECISION[dtype].epsilon;
}

/** Its rotary positions may be `like` these. */
export function modelOf(side: Side, trace: Trace, selection: Selection, like: Rotation[]): Model {
  const { keptCall: call } = side;
  const read = (role: Input | 'out', from = call): Heads => {
    const reader = new CallReader(from, side.source);
    const [rows, width] = from.tensors[role]?.shape.slice(-2) ?? [0, 0];
    const matrices = selection.flats.map((flat) => reader.matrix(role, side.indexOf(flat)));
    return {
      samples: matrices.length / selection.heads,
      heads: selection.heads,
      rows,
      width,
      matrices,
    };
  };
  const recorded = { q: read('q'), k: read('k'), v: read('v'), out: read('out') };
  const { inputs, file } = call.traced ?? {};
  const known: Step[] = [];
  const [q, k, v] = INPUTS.map((role) => {
    const steps = (file && inputs?.[role].preparation?.steps) || [];
    const values = steps.map((_, at) => read(role, withStepInput(side, role, `${role}${at}`)));
    const hints = { trace, like, position: recorded.k.rows - 1 };
    const operations = steps.map((ids) => trace.all(ids));
    return prepared([...values, recorded[role]], operations, recorded.q.rows, hints, known);
  });
  const sources = new Set(INPUTS.map((role) => inputs?.[role].operation));
  const projections = trace.all(
    INPUTS.flatMap((role) => inputs?.[role].preparation?.projected ?? []),
  );
  const pathOf = (role: Input): Operation[] => trace.all(inputs?.[role].preparation?.path);
  const [reader, operation] = [new CallReader(call, side.source), trace.of(call)];
  const heads = selection.flats.map((flat) => ({
    ...reader.head(side.indexOf(flat)),
    gradOut: undefined,
  }));
  const isOwn = ({ id, name }: Operation): boolean => !sources.has(id) && name !== 'attention';
  return {
    call,
    trace,
    recorded,
    recipe: { q, k, v, heads, scale: call.scale, softCap: call.variant?.softCap },
    paths: { q: pathOf('q'), k: pathOf('k'), v: pathOf('v') },
    own: trace.ancestors(operation ? [operation] : [], isOwn),
    dtype:
      projections.length > 0 ? coarsest(projections.map(({ dtype }) => dtype)) : precisionOf(call),
  };
}

/** Only the steps after the last unknown one are described. `known` gains their rotations. */
export function prepared(
  values: Heads[],
  operations: Operation[][],
  queries: number,
  { trace, ...hints }: Pick<RotaryHints, 'like' | 'position'> & { trace: Trace },
  known: Step[],
): Prepared {
  const last = values[values.length - 1];
  const earlier = Math.max(0, last.rows - queries);
  const [before, after] = [values[0], last].map((each) => rowsOf(each, 0, earlier).matrices);
  const isCached = values.length > 1 && errorOf(before, after) === 0;
  const cached = rowsOf(last, 0, isCached ? earlier : 0);
  const fresh = values.map((each) => rowsOf(each, cached.rows));
  const steps: Step[] = [];
  let first = operations.length;
  for (; first > 0; first--) {
    const own = operations[first - 1];
    const sizes = own.flatMap(({ shape }) => [
      sizeOf(shape.slice(-1)),
      2 * sizeOf(shape.slice(-1)),
    ]);
    const dtypes = [...own, ...trace.constantsOf(own)].map(({ dtype }) => dtype);
    const tolerance = toleranceFor(coarsest(dtypes));
    const alike = known.filter(
      (each) => rotationIn([each])?.positions.length === fresh[0].samples * fresh[0].rows,
    );
    const step = fitStep(
      [fresh[first - 1], fresh[first]],
      own,
      { ...hints, sizes, tolerance },
      alike,
    );
    if (!step) break;
    steps.unshift(step);
  }
  known.push(...steps.filter(({ kind }) => kind === 'rotary'));
  return { projected: fresh[first], steps, cached };
}

export function rotationIn(steps: Step[]): Rotation | undefined {
  return steps.find((step) => step.kind === 'rotary')?.rotation;
}

export function withInputs(
  recipe: Recipe,
  roles: readonly Input[],
  change: (own: Prepared, role: Input) => Partial<Prepared>,
): Recipe {
  const changed = { ...recipe };
  for (const role of roles) changed[role] = { ...recipe[role], ...change(recipe[role], role) };
  return changed;
}

export async function outputOf(recipe: Recipe, kernels: Kernels): Promise<Floats[]> {
  const [q, k, v] = INPUTS.map((role) => {
    const { projected, steps, cached } = recipe[role];
    return joinRows(
      cached,
      steps.reduce((values, step) => applied(step, values), projected),
    ).matrices;
  });
  const { scale, softCap } = recipe;
  const heads = recipe.heads.map((head, at) => ({
    ...head,
    q: q[at],
    k: k[at],
    v: v[at],
    scale,
    softCap,
  }));
  return (await kernels.replay(heads)).map(({ out }) => out);
}

/** The call, with a step's input in the place of its q, k or v. */
function withStepInput({ keptCall: call, storedCall }: Side, role: Input, key: string): Call {
  const [{ shape }, stored] = [call.tensors[role], storedCall.tensors[role].shape];
  const strides = stored.map((_, axis) => sizeOf(stored.slice(axis + 1)));
  return {
    ...call,
    tensors: { ...call.tensors, [role]: { dtype: 'float32', shape, strides, storageOffset: 0 } },
    stored: { [role]: { path: call.traced?.file, key, start: 0 } },
  };
}
