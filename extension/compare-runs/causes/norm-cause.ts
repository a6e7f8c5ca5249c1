/** A norm of q or k that one model lacks, or applies differently. */
import { formatNumber, listed } from '../../model/format';
import type { Candidate, Context } from './candidate';
import { type Orders, projectionOf } from './head-causes';
import { errorOf, type Heads, sumOfSquares } from './heads';
import { type Input, INPUTS, type Prepared, withInputs } from './recipe';
import { applied, type Gain, type Step } from './steps';

type NormStep = Step & { kind: 'norm' };

export function qkNorm(context: Context, orders: Orders): Candidate | undefined {
  const [a, b] = context.models;
  const inOrderOfB = (role: Input): Step[] =>
    a.recipe[role].steps.map((step) =>
      'gain' in step ? { ...step, gain: gainIn(step.gain, orders[role]) } : step,
    );
  const differences = INPUTS.flatMap((role) => {
    const words = differenceBetween(inOrderOfB(role), b.recipe[role], context.tolerance);
    return words ? { role, words } : [];
  });
  const first = differences.at(0);
  if (!first) return undefined;
  const roles = differences.map(({ role }) => role);
  return {
    code: 'qk-norm',
    message: first.words(listed(roles)),
    undo: (recipe) =>
      withInputs(recipe, roles, ({ steps }, role) => {
        const [ours, kept] = [inOrderOfB(role), steps.filter((step) => !isOfNorm(step))];
        const norms = ours.filter(isOfNorm);
        return { steps: isAfterRotary(ours) ? [...kept, ...norms] : [...norms, ...kept] };
      }),
    suspects: (model) => {
      const norms = model.recipe[first.role].steps.filter(isOfNorm);
      const path = model.paths[first.role];
      return [
        ...norms.flatMap(({ operations }) => operations),
        projectionOf(model, first.role),
        ...path,
      ];
    },
  };
}

function isOfNorm({ kind }: Step): boolean {
  return kind === 'norm' || kind === 'gain';
}

function isAfterRotary(steps: Step[]): boolean {
  const rotary = steps.findIndex(({ kind }) => kind === 'rotary');
  return rotary >= 0 && steps.findIndex(isOfNorm) > rotary;
}

function gainIn({ weight, bias }: Gain, { heads, dims }: Orders['q']): Gain {
  const moved = (values: Float64Array): Float64Array =>
    values.map(
      (_, at) => values[heads[Math.floor(at / dims.length)] * dims.length + dims[at % dims.length]],
    );
  return { weight: moved(weight), bias: moved(bias) };
}

/** Gives a sentence about the tensors that it is passed. */
function differenceBetween(
  ours: Step[],
  { steps: theirs, projected }: Prepared,
  tolerance: number,
): ((tensors: string) => string) | undefined {
  const [a, b] = [ours, theirs].map((steps) => steps.find((step) => step.kind === 'norm'));
  if (a && !b) return (tensors) => `B does not normalise ${tensors}, and A does, by ${describe(a)}`;
  if (b && !a) return (tensors) => `B normalises ${tensors} by ${describe(b)}, and A does not`;
  if (!a || !b) return undefined;
  if (isAfterRotary(ours) !== isAfterRotary(theirs)) {
    const [inA, inB] = isAfterRotary(ours) ? ['after', 'before'] : ['before', 'after'];
    return (tensors) => `B normalises ${tensors} ${inB} the rotary positions, and A ${inA}`;
  }
  const resultOf = (steps: Step[]): Heads =>
    steps.filter(isOfNorm).reduce((values, step) => applied(step, values), projected);
  const [expected, actual] = [resultOf(ours).matrices, resultOf(theirs).matrices];
  if (errorOf(expected, actual) <= tolerance) return undefined;
  if (describe(a) !== describe(b))
    return (tensors) => `B normalises ${tensors} by ${describe(b)}, and A by ${describe(a)}`;
  const ratio = Math.sqrt(sumOfSquares(actual) / sumOfSquares(expected));
  if (
    errorOf(
      expected.map((each) => each.map((value) => ratio * value)),
      actual,
    ) <= tolerance
  )
    return (tensors) =>
      `B's norm of ${tensors} gives ${formatNumber(ratio, 3)} times the values of A's`;
  const [inA, inB] = [a, b].map(({ norm }) => formatNumber(norm.epsilon));
  const epsilons = inA === inB ? '' : `, or another epsilon (${inB} against ${inA})`;
  return (tensors) => `B's norm of ${tensors} has other weights than A's${epsilons}`;
}

function describe({ norm }: NormStep): string {
  return `${norm.subtractsMean ? 'LayerNorm' : 'RMSNorm'} over ${norm.isAcrossHeads ? 'all heads together' : 'each head'}`;
}
