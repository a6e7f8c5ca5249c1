/** A part of attention that one model computes in a coarser dtype than its weights and the other do. */
import type { Operation } from '../../capture/operation-schema';
import type { FloatDtype } from '../../model/precision';
import { coarsest, isCoarser } from '../trace/trace';
import { type Candidate, type Context, isNear, named } from './candidate';
import { INPUTS, type Model, rotationIn, withInputs } from './recipe';
import { rotaryCodeOf } from './rotary-causes';
import type { Step } from './steps';

/** The coarsest dtype between a model's projections and its call's output. */
export function coarsestIn(model: Model): FloatDtype {
  const tensors = Object.values(model.call.tensors).map(({ dtype }) => dtype);
  return coarsest([model.dtype, ...tensors, ...operationsOf(model).map(({ dtype }) => dtype)]);
}

/** Angles lose their fractions in 16 bits, even in a model that has 16 bits everywhere else. */
export function hasCoarseAngles({ models }: Context): boolean {
  const [a, b] = models.map((model) => coarseAngleOperations(model).length > 0);
  return a !== b;
}

export function precision(context: Context): Candidate | undefined {
  const { models, tolerance } = context;
  const [a, b] = models;
  // A replay rounds nothing. But parameters that were solved from rounded values are a little off.
  const undo: Candidate['undo'] = (recipe) =>
    withInputs(recipe, INPUTS, ({ steps }, role) => ({
      steps: steps.map((step) =>
        unrounded(step, a.recipe[role].steps, tolerance, hasCoarseAngles(context)),
      ),
    }));
  if (hasCoarseAngles(context)) {
    const [inA, inB] = models.map(
      (model) => coarseAngleOperations(model).at(0)?.dtype ?? 'float32',
    );
    return {
      code: 'precision',
      message: `B computes its rotary angles in ${inB}, and A in ${inA}`,
      undo,
      suspects: (model) => [...coarseAngleOperations(model), ...sinesOf(model)],
    };
  }
  const usual = coarsest([coarsestIn(a), b.dtype]);
  const coarse = operationsOf(b).filter(({ dtype }) => isCoarser(dtype, usual));
  const first = coarse.at(0);
  if (!first) return undefined;
  const isOfCall = b.own.includes(first) || isCoarser(b.call.tensors.q.dtype, usual);
  return {
    code: 'precision',
    message: `B computes ${isOfCall ? 'attention' : 'part of q or k'} in ${first.dtype}, and A in ${coarsestIn(a)}`,
    undo,
    suspects: (model, side) => (side ? coarse : [model.own.at(-1)]),
  };
}

function operationsOf({ paths, own, trace }: Model): Operation[] {
  const path = Object.values(paths).flat();
  const tables = trace.constantsOf(path).filter(({ kind }) => kind === 'fixed');
  const inCall = own.filter(({ kind }) => kind === 'activation');
  return [...path, ...tables, ...inCall].sort((a, b) => a.id - b.id);
}

function sinesOf(model: Model): Operation[] {
  return named(rotaryCodeOf(model, 'q')?.tables ?? [], /^(sin|cos|polar)$/);
}

function coarseAngleOperations(model: Model): Operation[] {
  return model.trace.ancestors(sinesOf(model)).filter(({ dtype }) => isCoarser(dtype, 'float32'));
}

function unrounded(step: Step, ours: Step[], tolerance: number, hasAngles: boolean): Step {
  if (step.kind === 'scale' && isNear(step.factor, 1, tolerance)) return { ...step, factor: 1 };
  const exact = rotationIn(ours);
  if (step.kind !== 'rotary' || exact?.size !== step.rotation.size) return step;
  const { frequencies, amplitude, positions, direction, angles } = exact;
  if (hasAngles && (angles ?? step.rotation.angles)) {
    const table = step.rotation.written;
    return {
      ...step,
      rotation: { ...step.rotation, frequencies, amplitude, positions, direction, table, angles },
    };
  }
  const isClose = frequencies.every(
    (each, at) => Math.abs(each - step.rotation.frequencies[at]) <= tolerance * Math.sqrt(each),
  );
  return isClose ? { ...step, rotation: { ...step.rotation, frequencies, amplitude } } : step;
}
