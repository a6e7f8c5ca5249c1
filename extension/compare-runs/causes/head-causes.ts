/** Differences in how the projected values are split into q, k and v, and into heads. */
import type { Operation } from '../../capture/operation-schema';
import { listed } from '../../model/format';
import { countOf } from '../trace/trace';
import {
  AXES,
  axisOrdersOf,
  columnsAmong,
  columnsOf,
  distinctHeads,
  firstAlike,
  type Order,
} from './arrangement';
import type { Candidate, Context } from './candidate';
import { isInOrder, reordered, upTo } from './heads';
import { type Input, INPUTS, type Model, withInputs } from './recipe';

export type Orders = Record<Input, Order>;

/** Whether each query head of B has the key and value heads that it has in A. */
export function misgrouped({ models: [a] }: Context, orders: Orders): Input[] {
  return (['k', 'v'] as const).filter((role) => {
    const groupOf = upTo(orders.q.heads.length).map((head) =>
      firstAlike(a.recipe[role].projected, head),
    );
    return orders.q.heads.some((head, at) => groupOf[head] !== groupOf[orders[role].heads[at]]);
  });
}

export function headGrouping({ models: [a] }: Context, orders: Orders): Candidate {
  const roles = INPUTS.filter((role) => !isInOrder(orders[role].heads));
  const [role] = roles;
  // Query heads that are put into the wrong groups are described by the keys that they then meet.
  const isRegrouped =
    roles.join() === 'q' &&
    !isInOrder(upTo(orders.q.heads.length).map((head) => firstAlike(a.recipe.k.projected, head)));
  const { projected } = a.recipe[isRegrouped ? 'k' : role];
  const distinct = distinctHeads(projected);
  const used = isRegrouped
    ? upTo(projected.heads).map((head) => orders.q.heads.indexOf(head))
    : orders[role].heads;
  const [ours, theirs] = [upTo(projected.heads), used].map((heads) =>
    abbreviated(heads.map((head) => distinct.indexOf(firstAlike(projected, head)))),
  );
  return {
    code: 'head-grouping',
    message:
      distinct.length < projected.heads
        ? `B's query heads use heads ${theirs} of ${isRegrouped ? 'k and v' : listed(roles)}, and A's use ${ours}`
        : `B has the heads of ${listed(roles)} in the order ${theirs}, where A has ${ours}`,
    undo: (recipe) =>
      withInputs(recipe, roles, (_, each) => {
        const { dims, factor } = orders[each];
        return {
          projected: reordered(a.recipe[each].projected, upTo(projected.heads), dims, factor),
        };
      }),
    suspects: (model) => {
      const path = model.paths[role];
      const reorders = path.filter(({ name }) => /flip|roll|index_select|gather/.test(name));
      const intoGroups = path.filter(({ shape }) => role === 'q' && shape.length > 4);
      return [
        ...growing(model, role),
        ...intoGroups,
        ...reorders,
        ...(roles.length < 3 ? [] : path),
        model.own.at(-1),
        ...path,
      ];
    },
  };
}

/** q and k must have their dimensions in one order, whichever that is. */
export function dimensionOrder({ models: [a] }: Context, orders: Orders): Candidate | undefined {
  if (orders.q.dims.join() === orders.k.dims.join()) return undefined;
  const role = isInOrder(orders.q.dims) ? 'k' : 'q';
  const other = role === 'q' ? 'k' : 'q';
  const { heads, dims, factor } = orders[role];
  return {
    code: 'head-layout',
    message: `B has the dimensions of ${role} in the order ${abbreviated(dims)}, and those of ${other} in the order ${abbreviated(orders[other].dims)}`,
    undo: (recipe) =>
      withInputs(recipe, [role], () => ({
        projected: reordered(a.recipe[role].projected, heads, orders[other].dims, factor),
      })),
    suspects: (model) => [projectionOf(model, role), ...model.paths[role]],
  };
}

/** For the `roles` whose heads are not A's, if their values are. */
export function headLayout(
  context: Context,
  roles: Input[],
  tolerance: number,
): Candidate | undefined {
  const [a] = context.models;
  const axes = axesMessage(context, roles, tolerance);
  const message = axes ?? splitMessage(context, roles[0], tolerance);
  if (message === undefined) return undefined;
  return {
    code: 'head-layout',
    message,
    undo: (recipe) =>
      withInputs(recipe, roles, (_, role) => ({ projected: a.recipe[role].projected })),
    suspects: (model) => {
      const moves = roles.flatMap((role) => model.paths[role]).filter(({ isMove }) => isMove);
      const views = moves.filter(({ name }) => /view|reshape|unflatten/.test(name));
      return [...(axes ? views : []), ...moves, projectionOf(model, roles[0])];
    },
  };
}

export function projectionOf({ trace, call }: Model, role: Input): Operation | undefined {
  return trace.get(call.traced?.inputs[role].preparation?.projected);
}

function axesMessage(
  { models: [a, b] }: Context,
  roles: Input[],
  tolerance: number,
): string | undefined {
  const found = roles.map((role) =>
    axisOrdersOf(a.recipe[role].projected, b.recipe[role].projected, tolerance),
  );
  if (!found[0] || found.includes(undefined)) return undefined;
  const [ours, theirs] = found[0].map((order) => order.map((axis) => AXES[axis]).join(', '));
  return `B views the projection of ${listed(roles)} as (${theirs}), but its values are in the order (${ours})`;
}

function splitMessage({ models }: Context, wrong: Input, tolerance: number): string | undefined {
  const [ours, theirs] = models.map(({ recipe }) =>
    INPUTS.flatMap((role) => {
      const { projected } = recipe[role];
      return distinctHeads(projected).flatMap((head, number) =>
        columnsOf(projected, [head]).map((values) => ({ role, head: number, values })),
      );
    }),
  );
  if (new Set(ours.map(({ values }) => values.length)).size > 1) return undefined;
  const found = columnsAmong(
    theirs.map(({ values }) => values),
    ours.map(({ values }) => values),
    tolerance,
  );
  if (!found) return undefined;
  const at = theirs.findIndex(
    ({ role, head }, index) =>
      role === wrong && (ours[found[index]].role !== role || ours[found[index]].head !== head),
  );
  if (at < 0) return undefined;
  const [here, there] = [theirs[at], ours[found[at]]].map(
    ({ role, head }) => `head ${head} of ${role}`,
  );
  return `B splits the projection into q, k and v differently: its ${here} has values of A's ${there}`;
}

function growing({ paths, trace }: Model, role: Input): Operation[] {
  return paths[role].filter(
    (each) =>
      each.isMove &&
      trace.parentsOf(each).every((parent) => countOf(parent) < countOf(each)) &&
      // Joining different tensors fills a cache.
      new Set(each.parents).size === 1,
  );
}

function abbreviated(order: number[]): string {
  return order.length > 9 ? `${order.slice(0, 8).join(', ')}, …` : order.join(', ');
}
