/** Differences in the scale and the soft cap. */
import { formatNumber } from '../../model/format';
import { type Candidate, type Context, given, isNear, named } from './candidate';
import type { Orders } from './head-causes';
import type { Model } from './recipe';

export function scale(
  { models: [a, b], tolerance }: Context,
  orders: Orders,
): Candidate | undefined {
  const [ours, theirs] = [wholeScale(a), wholeScale(b) * orders.q.factor * orders.k.factor];
  if (isNear(ours, theirs, tolerance)) return undefined;
  const { width } = a.recorded.q;
  return {
    code: 'scale',
    message: `B scales the scores by ${describeScale(theirs, width)}, and A by ${describeScale(ours, width)}`,
    undo: (recipe) => ({ ...recipe, scale: (recipe.scale * ours) / theirs }),
    suspects: (model, side) => {
      const steps = [...model.recipe.q.steps, ...model.recipe.k.steps];
      const beforeCall = steps.flatMap((step) => (step.kind === 'scale' ? step.operations : []));
      const inCall = model.own.filter(({ kind }) => kind === 'activation');
      const scalings = named([...beforeCall, ...inCall], /mul$|div$|baddbmm/).filter(
        ({ isProduct, numbers }) => !isProduct || numbers,
      );
      const [whole, ratio] = [wholeScale(model), theirs / ours];
      return [
        ...given(scalings, side ? [ratio, 1 / ratio] : []),
        ...given(scalings, [whole, 1 / whole]),
        ...(model.call.traits.isPlainAutograd ? scalings : []),
        inCall.at(0),
        ...scalings,
      ];
    },
  };
}

export function softCap({ models, tolerance }: Context): Candidate | undefined {
  const [ours, theirs] = models.map(({ recipe }) => recipe.softCap ?? 0);
  if (isNear(ours, theirs, tolerance)) return undefined;
  const [inA, inB] = [ours, theirs].map((cap) => formatNumber(cap, 4));
  let message = `B caps the scores at ${inB}, and A at ${inA}`;
  if (!theirs) message = `B does not cap the scores, and A caps them at ${inA} with tanh`;
  if (!ours) message = `B caps the scores at ${inB} with tanh, and A does not`;
  return {
    code: 'soft-cap',
    message,
    undo: (recipe) => ({ ...recipe, softCap: ours || undefined }),
    suspects: ({ own }) => [
      ...named(own, /tanh/),
      ...own.filter(({ kind }) => kind === 'activation'),
    ],
  };
}

/** With what q and k were multiplied by. A norm undoes any factor before it. */
function wholeScale({ recipe }: Model): number {
  const factors = [recipe.q, recipe.k].flatMap(({ steps }) =>
    steps
      .slice(steps.findLastIndex(({ kind }) => kind === 'norm') + 1)
      .flatMap((step) => (step.kind === 'scale' ? step.factor : [])),
  );
  return factors.reduce((product, factor) => product * factor, recipe.scale);
}

function describeScale(value: number, width: number): string {
  const forms: [string, number][] = [
    [`1/sqrt(${width})`, width ** -0.5],
    [`sqrt(${width})`, width ** 0.5],
    [`1/${width}`, 1 / width],
  ];
  const root = Math.round(value ** -2);
  if (root > 1) forms.push([`1/sqrt(${root})`, root ** -0.5]);
  const form = forms.find(([, each]) => isNear(each, value, 1e-5))?.[0];
  return `${formatNumber(value, 4)}${form ? ` = ${form}` : ''}`;
}
