/** Compares what two models return, and their losses. */
import type { Call } from '../../capture/capture';
import type { Operation } from '../../capture/operation-schema';
import type { Both, ComparedOutput } from '../../protocol/comparison';
import { errorBetween } from './matching';
import type { Trace } from './trace';

export interface OutputPair extends Omit<ComparedOutput, 'agrees'> {
  operations: Both<Operation>;
  /** The last attention call before it. */
  after: Both<Call>;
}

/** `pairs` are the traced calls, in order. A pass ends where either model returns something. */
export function outputsOf(pairs: Both<Call>[], traces: Both<Trace>): OutputPair[] {
  return pairs.flatMap((after, at) => {
    const [a, b] = traces.map((trace, side) => resultsAfter(after[side], trace));
    const returned = [a, b].map((own) => own.filter(({ output }) => output !== undefined));
    const isLast = at === pairs.length - 1;
    // With no module to return from, a model's output is taken to be its last projection.
    const ends = [a, b].map((own, side) =>
      isLast && returned.every(({ length }) => length === 0)
        ? own.filter(({ isProduct }) => isProduct).slice(-1)
        : returned[side],
    );
    const direct = returned[1].flatMap((each) => nearest(each, 1, returned[0]));
    const anywhere = ends.flatMap((own, side) =>
      own.flatMap((each) => nearest(each, side, side ? a : b)),
    );
    const found = direct.length > 0 ? direct : anywhere;
    return found.map((operations) => outputPair(operations, after));
  });
}

export function outputPair(operations: Both<Operation>, after: Both<Call>): OutputPair {
  const [a, b] = operations.map(({ output }) =>
    output && !/^\d+$/.test(output) ? output : 'output',
  );
  const relative = errorBetween(...operations, true) ?? 0;
  return { kind: 'output', names: [a, b], relative, operations, after };
}

/** The first loss of each: the one that backward started from, if both have that. */
export function lossesOf(traces: Both<Trace>, after: Both<Call>): OutputPair | undefined {
  const losses = traces.map(({ operations }) =>
    operations.filter(({ loss }) => loss !== undefined),
  );
  const minimised = losses.map((own) => own.find(({ isMinimised }) => isMinimised));
  const computed = losses.map((own) => own.find(({ name }) => /loss|entropy/.test(name)));
  const [a, b] = minimised.every(Boolean) ? minimised : computed;
  if (a?.loss === undefined || b?.loss === undefined) return undefined;
  const relative = Math.abs(a.loss - b.loss) / Math.max(Math.abs(a.loss), Math.abs(b.loss)) || 0;
  const values: Both<number> = [a.loss, b.loss];
  return { kind: 'loss', names: ['loss', 'loss'], relative, values, operations: [a, b], after };
}

/** From a call's own output up to the next call. */
function resultsAfter(call: Call, trace: Trace): Operation[] {
  const own = trace.of(call);
  const later = trace.operations.filter(({ id }) => own && id >= own.id);
  const end = later.findIndex(({ name }, at) => at > 0 && name === 'attention');
  const between = later.slice(0, end < 0 ? undefined : end);
  const reached = new Set([own?.id]);
  return between.filter(({ id, parents, sketch }) => {
    if (parents.some((parent) => reached.has(parent))) reached.add(id);
    return reached.has(id) && sketch;
  });
}

function nearest(own: Operation, side: number, others: Operation[]): Both<Operation>[] {
  const best = others
    .map((other) => ({ other, error: errorBetween(own, other) ?? Infinity }))
    .filter(({ error }) => error < Infinity)
    .sort((a, b) => a.error - b.error)
    .at(0);
  if (!best) return [];
  return [side ? [best.other, own] : [own, best.other]];
}
