/** A part of B's attention that is computed in a coarser dtype than A's, and than B's weights have. */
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
  return b && !a;
}

export function precision(context: Context): Candidate | undefined {
  const [a, b] = context.models;
  const usual = coarsest([coarsestIn(a), b.dtype]);
  const angles = hasCoarseAngles(context) ? coarseAngleOperations(b) : [];
  const coarse = [...angles, ...operationsOf(b).filter(({ dtype }) => isCoarser(dtype, usual))];
  const first = coarse.at(0);
  if (!first) return undefined;
  let part = 'attention';
  if (angles.length > 0) part = 'its rotary angles';
  else if (!b.own.includes(first) && !isCoarser(b.call.tensors.q.dtype, usual))
    part = 'part of q or k';
  return {
    code: 'precision',
    message: `B computes ${part} in ${first.dtype}, and A in ${angles.length > 0 ? 'float32' : coarsestIn(a)}`,
    // A replay rounds nothing. But parameters that were solved from rounded values are a little off.
    undo: (recipe) =>
      withInputs(recipe, INPUTS, ({ steps }, role) => ({
        steps: steps.map((step) =>
          unrounded(step, a.recipe[role].steps, context.tolerance, angles.length > 0),
        ),
      })),
    suspects: (model, side) => {
      if (side) return coarse;
      return angles.length > 0 ? sinesOf(model) : [model.own.at(-1)];
    },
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
  const { frequencies, amplitude } = exact;
  const isClose = frequencies.every(
    (each, at) => Math.abs(each - step.rotation.frequencies[at]) <= tolerance * Math.sqrt(each),
  );
  if (hasAngles && step.rotation.angles) {
    const { positions, direction } = exact;
    const table = step.rotation.written;
    return {
      ...step,
      rotation: {
        ...step.rotation,
        frequencies,
        amplitude,
        positions,
        direction,
        table,
        angles: undefined,
      },
    };
  }
  return isClose ? { ...step, rotation: { ...step.rotation, frequencies, amplitude } } : step;
}
