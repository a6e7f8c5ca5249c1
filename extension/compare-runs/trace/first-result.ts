/** Follows a differing result back to the first one that the other model does not compute. */
import type { Operation } from '../../capture/operation-schema';
import { formatError, listed, shortPlace } from '../../model/format';
import { RUN_NAMES } from '../../model/roles';
import type { Both, FirstModule } from '../../protocol/comparison';
import { errorBetween, type Matching } from './matching';
import { isConstant, lineOf } from './trace';

export interface FirstResults {
  /** Undefined for a model that computes nothing that the other does not. */
  sides: Both<Operation | undefined>;
  /** The largest error among the agreeing results from which those were computed. */
  errorBefore: number;
}

/**
 * Two models get to one result by different steps. So only a result from which no agreeing one
 * follows, on the way to the target, is a difference.
 */
export function firstResultsBehind(targets: Both<Operation>, matching: Matching): FirstResults {
  let errorBefore = 0;
  const [a, b] = targets.map((target, side) => {
    const differs = (each: Operation): boolean => {
      if (isConstant(each)) return false;
      const error = each.sketch ? matching.errorOf(each, side) : Infinity;
      if (error <= matching.tolerance) errorBefore = Math.max(errorBefore, error);
      return error > matching.tolerance;
    };
    if (!differs(target)) return undefined;
    return matching.traces[side].ancestors([target], differs).find(({ sketch }) => sketch);
  });
  return { sides: [a, b], errorBefore };
}

/** `unused` are the weights of each model that the other has no equal of. */
export function describeFirstResults(
  { sides }: FirstResults,
  { traces }: Matching,
  unused: Both<Operation[]>,
): FirstModule | undefined {
  const [a, b] = sides;
  if (!a && !b) return undefined;
  const error = a && b && a.name === b.name ? errorBetween(a, b, true) : undefined;
  const [inA, inB] = sides.map((each) => each && describeOperation(each));
  const lacking = sides.flatMap((each, side) => {
    const near = traces[side].operations.filter(({ module }) => module && module === each?.module);
    const read = new Set(traces[side].constantsOf(each ? [each, ...near] : []));
    const names = unused[side].flatMap((weight) => (read.has(weight) && weight.weight) || []);
    const [has, lacks] = [RUN_NAMES[side], RUN_NAMES[1 - side]];
    return names.length > 0 && unused[1 - side].length === 0
      ? `${lacks} uses no weight equal to ${has}'s ${listed(names.slice(0, 3))}.`
      : [];
  });
  const sentences = [
    inB
      ? `The first result of B that A does not have is from ${inB}${error ? `, and is off by about ${formatError(error)}` : ''}.`
      : 'A also computes every result of B, and then goes on.',
    inA ? `A's first is from ${inA}.` : 'B also computes every result of A, and then goes on.',
    ...lacking,
  ];
  return { message: sentences.join(' '), sides: [a ? lineOf(a) : null, b ? lineOf(b) : null] };
}

function describeOperation({ name, module, location }: Operation): string {
  const place = [name, location && shortPlace(location)].filter(Boolean).join(' at ');
  return module ? `${module} (${place})` : place;
}
