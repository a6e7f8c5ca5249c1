/** Compares two models' weights by value, whatever their names, order, dtype or fusion. */
import type { Operation } from '../../capture/operation-schema';
import { counted, shortPlace } from '../../model/format';
import { PRECISION } from '../../model/precision';
import type { Both, GivenDifference } from '../../protocol/comparison';
import type { Matching } from './matching';
import { coarsest, type Trace } from './trace';

type Moments = NonNullable<Operation['moments']>;
type Weight = Operation & { moments: Moments };

/** q, k and v may be one matrix. */
const MOST_FUSED = 3;
const SAME_IN_FLOAT32 = 1e-5;
const NAMES_LISTED = 20;

/** For each model, in the order of use, the weights that the other has no equal of. */
export function unmatchedWeights(traces: Both<Trace>): Both<Weight[]> {
  const weights = traces.map(weightsOf);
  const matched = new Set<Weight>();
  weights.forEach((own, side) => {
    const groups = groupsIn(weights[1 - side]);
    for (const weight of own) {
      for (const group of groups.get(weight.moments.count) ?? []) {
        if (isSame(weight, group)) for (const each of [weight, ...group]) matched.add(each);
      }
    }
  });
  const [a, b] = weights.map((own) => own.filter((each) => !matched.has(each)));
  return [a, b];
}

/** Undefined unless some weights of the same size have other values, and that changes a result. */
export function differenceInWeights(
  [ours, theirs]: Both<Weight[]>,
  matching: Matching,
): GivenDifference | undefined {
  const left = [...ours];
  const pairs = theirs.flatMap((weight): Both<Weight>[] => {
    const { count } = weight.moments;
    const isPart = ({ moments }: Weight): boolean =>
      Math.max(count, moments.count) <= 2 * MOST_FUSED * Math.min(count, moments.count) &&
      isMatrix(weight);
    const same = left.findIndex(({ moments }) => moments.count === count);
    const at = same >= 0 ? same : left.findIndex((each) => isMatrix(each) && isPart(each));
    return at < 0 ? [] : [[left.splice(at, 1)[0], weight]];
  });
  const first = pairs.at(0);
  if (!first) return undefined;
  // A constant may have been folded into them.
  const user = userOf(first[1], matching.traces[1]);
  if (user && matching.isMatched(user, 1)) return undefined;
  const names = pairs.map(([a, b]): Both<string> => [
    nameOf(a, matching.traces[0]),
    nameOf(b, matching.traces[1]),
  ]);
  const more = pairs.length > 1 ? `, as for ${counted(pairs.length - 1, 'more tensor')}` : '';
  return {
    kind: 'weights',
    message: `The weights differ: B's ${names[0][1]} has other values than A's ${names[0][0]}${more}.`,
    names: names.slice(0, NAMES_LISTED),
  };
}

export function weightsReadBy(operation: Operation, trace: Trace): Weight[] {
  return trace.constantsOf([operation]).filter(isWeight);
}

export function haveSameValues(a: Weight | undefined, b: Weight | undefined): boolean {
  return a !== undefined && b?.moments.count === a.moments.count && isSame(a, [b]);
}

function isWeight(operation: Operation): operation is Weight {
  return operation.moments !== undefined;
}

/** A model with no parameters keeps its weights in plain tensors. */
function weightsOf({ operations }: Trace): Weight[] {
  const all = operations.filter(isWeight);
  const parameters = all.filter(({ name }) => name === 'weight');
  const order = new Map<number, number>();
  for (const { id, kind, parents } of operations)
    for (const parent of parents)
      if (kind === 'activation' && !order.has(parent)) order.set(parent, id);
  const usedAt = ({ id }: Weight): number => order.get(id) ?? id;
  return (parameters.length > 0 ? parameters : all).sort((a, b) => usedAt(a) - usedAt(b));
}

function isMatrix({ shape }: Weight): boolean {
  return shape.length > 1;
}

/** Each weight, and each few matrices or vectors that are used in a row, by their total size. */
function groupsIn(weights: Weight[]): Map<number, Weight[][]> {
  const groups = new Map<number, Weight[][]>();
  for (const alike of [weights.filter(isMatrix), weights.filter((each) => !isMatrix(each))]) {
    alike.forEach((_, first) => {
      for (let end = first + 1; end <= Math.min(alike.length, first + MOST_FUSED); end++) {
        const group = alike.slice(first, end);
        const count = group.reduce((sum, { moments }) => sum + moments.count, 0);
        if (groups.get(count)?.push(group) === undefined) groups.set(count, [group]);
      }
    });
  }
  return groups;
}

function isSame({ moments, dtype }: Weight, group: Weight[]): boolean {
  const { epsilon } = PRECISION[coarsest([dtype, ...group.map((each) => each.dtype)])];
  const tolerance = Math.max(SAME_IN_FLOAT32, 2 * epsilon);
  const sum = group.reduce((total, each) => total + each.moments.sum, 0);
  const norm = Math.hypot(...group.map((each) => each.moments.norm));
  return (
    Math.abs(norm - moments.norm) <= tolerance * norm &&
    Math.abs(sum - moments.sum) <= tolerance * (norm + Math.abs(sum))
  );
}

function userOf(weight: Weight, trace: Trace): Operation | undefined {
  return trace.descendants(weight).find(({ sketch }) => sketch);
}

function nameOf(weight: Weight, trace: Trace): string {
  if (weight.weight) return weight.weight;
  const place = userOf(weight, trace)?.location;
  return `tensor [${weight.shape.join(', ')}]${place ? ` at ${shortPlace(place)}` : ''}`;
}
