/** Explains a difference that does not start in an attention call. */
import type { Operation } from '../capture/operation-schema';
import { formatShape } from '../model/format';
import type { Both, Cause, FirstModule, GivenDifference } from '../protocol/comparison';
import { both } from './aligned';
import { blame } from './causes/blame';
import { isNear } from './causes/candidate';
import { positionSuspects } from './causes/rotary-causes';
import { describeFirstResults, type FirstResults } from './trace/first-result';
import { type Matching, normIn } from './trace/matching';
import { countOf, isCoarser, isConstant, lineOf, type Trace } from './trace/trace';
import { haveSameValues, weightsReadBy } from './trace/weights';

/** How far to move the rows that one line of B takes from a table. */
export interface Shift {
  line: number;
  shape: number[];
  by: number;
}

export interface Outside {
  module?: FirstModule;
  inputs?: GivenDifference;
  cause?: Cause;
  shift?: Shift;
}

export function explainOutside(
  first: FirstResults,
  matching: Matching,
  unused: Both<Operation[]>,
): Outside {
  const module = describeFirstResults(first, matching, unused);
  const [a, b] = first.sides;
  if (!a || !b || !module) return { module };
  const { traces, tolerance } = matching;
  const tables = both([a, b], (each, side) => weightsReadBy(each, traces[side]).at(0));
  const hasSameWeights = haveSameValues(...tables);
  if (a.lookup && b.lookup && hasSameWeights) {
    const [ours, theirs] = [a.lookup.firstPosition, b.lookup.firstPosition];
    if (ours === undefined || theirs === undefined || ours === theirs)
      return {
        module,
        inputs: differenceInInputs(
          [a, b],
          both(
            tables,
            (each) => `input to ${each?.weight?.replace(/\.weight$/, '') ?? 'its embedding'}`,
          ),
        ),
      };
    const suspects = both([a, b], (each, side) => [
      ...positionSuspects([...traces[side].constantsOf([each]), each], side ? theirs : ours),
      each,
    ]);
    const [reference, line = lineOf(b)] = blame(suspects, traces);
    const message = `B's learned positions start at ${theirs}, and A's at ${ours}`;
    return {
      cause: { code: 'position-offset', message, ...line, verified: false, reference },
      shift: { line: lineOf(b).line, shape: tables[1]?.shape ?? [], by: ours - theirs },
    };
  }
  if (a.input !== undefined && b.input !== undefined)
    return { module, inputs: differenceInInputs([a, b], [a.input, b.input]) };
  const merge = b.isMove && isNear(normIn(a), normIn(b), tolerance) && movesAfterCall(b, traces[1]);
  if (merge) {
    const message =
      "B joins the heads' outputs in another order than A: they have the same values in other places";
    const reshape = merge.findLast(({ name }) => /view|reshape|flatten/.test(name)) ?? b;
    return {
      cause: {
        code: 'head-layout',
        message,
        ...lineOf(reshape),
        verified: false,
        reference: lineOf(a),
      },
    };
  }
  if (a.isProduct && b.isProduct && hasSameWeights)
    module.message += ' Their weights have the same values, so one may be transposed or reordered.';
  const input = traces[1].parentsOf(b).at(0);
  if (isCoarser(b.dtype, 'float32') && a.dtype === 'float32' && input?.dtype === 'float32')
    module.message += ` B rounds to ${b.dtype} there.`;
  return { module };
}

function differenceInInputs([a, b]: Both<Operation>, names: Both<string>): GivenDifference {
  const shapes = [a, b].map(({ shape, lookup }) =>
    formatShape(lookup ? shape.slice(0, -1) : shape),
  );
  const how =
    countOf(a) === countOf(b)
      ? 'has other values than'
      : `is ${shapes[1]}, against ${shapes[0]} for`;
  return {
    kind: 'inputs',
    message: `The inputs differ: B's ${names[1]} ${how} A's ${names[0]}.`,
    names: [names],
  };
}

/** Undefined unless only moves lie between an attention call and this result. */
function movesAfterCall(result: Operation, trace: Trace): Operation[] | undefined {
  const moves = trace.ancestors([result], ({ isMove }) => isMove === true);
  const sources = moves
    .flatMap((each) => trace.parentsOf(each))
    .filter((each) => !each.isMove && !isConstant(each));
  return sources.length > 0 && sources.every(({ name }) => name === 'attention')
    ? moves
    : undefined;
}
