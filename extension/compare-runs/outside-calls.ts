/** Explains a difference that does not start in an attention call. */
import type { Operation } from '../capture/operation-schema';
import { sizeOf } from '../model/heads';
import type { Both, Cause, FirstModule } from '../protocol/comparison';
import { type AlignedCalls, both } from './aligned';
import { blame } from './causes/blame';
import { isNear, named } from './causes/candidate';
import { positionSuspects } from './causes/rotary-causes';
import { describeFirstResults, type FirstResults } from './trace/first-result';
import { type Matching, normIn } from './trace/matching';
import { isCoarser, isConstant, lineOf, type Trace } from './trace/trace';
import { haveSameValues, weightsReadBy } from './trace/weights';

/** How far to move the rows that one line of B takes from a table. */
export interface Shift {
  line: number;
  shape: number[];
  by: number;
}

export interface Outside {
  module?: FirstModule;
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
    if (ours === undefined || theirs === undefined || ours === theirs) return { module };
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

/** The two calls have different shapes, so this cannot be undone in a replay. */
export function otherHeadCount(
  { calls, sides }: AlignedCalls,
  traces: Both<Trace>,
): Cause | undefined {
  const [a, b] = calls.map(({ tensors }) => tensors.q.shape);
  if (sizeOf(a) !== sizeOf(b) || a.at(-2) !== b.at(-2) || a.at(-1) === b.at(-1)) return undefined;
  const views = both(calls, ({ traced }, side) =>
    named(traces[side].all(traced?.inputs.q.preparation?.path), /view|reshape|unflatten/),
  );
  const [reference, line = lineOf(calls[1].site)] = blame(views, traces);
  const [inA, inB] = [a, b].map(
    (shape, side) => `${sides[side].grid.heads} heads of ${sizeOf(shape.slice(-1))}`,
  );
  return {
    code: 'head-layout',
    message: `B splits q into ${inB} dimensions, and A into ${inA}`,
    ...line,
    verified: false,
    reference,
  };
}
