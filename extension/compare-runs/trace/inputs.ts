/** Compares two models' inputs. Token ids are not recorded, so their embeddings stand for them. */
import type { Operation } from '../../capture/operation-schema';
import { formatShape } from '../../model/format';
import type { GivenDifference } from '../../protocol/comparison';
import { errorBetween, type Matching } from './matching';
import { countOf } from './trace';
import { haveSameValues, weightsReadBy } from './weights';

export function differenceInInputs({ traces, tolerance }: Matching): GivenDifference | undefined {
  const [a, b] = traces.map(({ operations }) => operations.find(isInput));
  if (!a || !b || Boolean(a.lookup) !== Boolean(b.lookup)) return undefined;
  const tables = [a, b].map((each, side) => weightsReadBy(each, traces[side]).at(0));
  if (a.lookup && !haveSameValues(tables[0], tables[1])) return undefined;
  const [ours, theirs] = [a, b].map(
    ({ input }, side) =>
      input ?? `input to ${tables[side]?.weight?.replace(/\.weight$/, '') ?? 'its embedding'}`,
  );
  const shapes = [a, b].map(({ shape, lookup }) =>
    formatShape(lookup ? shape.slice(0, -1) : shape),
  );
  // With as many samples as positions, the shape does not show which axis comes first.
  const inOrder = a.shape[0] !== a.shape[1];
  const hasSameSize = countOf(a) === countOf(b);
  if (hasSameSize && (errorBetween(a, b, inOrder) ?? 0) <= tolerance) return undefined;
  const message = hasSameSize
    ? `B's ${theirs} has other values than A's ${ours}`
    : `B's ${theirs} is ${shapes[1]}, and A's ${ours} is ${shapes[0]}`;
  return { kind: 'inputs', message: `The inputs differ: ${message}.`, names: [[ours, theirs]] };
}

function isInput({ input, lookup }: Operation): boolean {
  return input !== undefined || (lookup !== undefined && lookup.firstPosition === undefined);
}
