/** The two sides of a comparison: two captures, or two models within one. */
import type { Call, Capture } from '../capture/capture';
import type { Operation } from '../capture/operation-schema';
import { CheckProblem } from '../common/problems';
import { counted } from '../model/format';
import { groupBy } from '../model/group-by';
import type { Both } from '../protocol/comparison';
import type { Place } from '../protocol/report';
import { both } from './aligned';
import { errorBetween, SAME_RESULT } from './trace/matching';
import { coarsest, isInLibrary, Trace } from './trace/trace';

export interface Runs {
  captures: Both<Capture>;
  /** Of the first process that has any. Empty for a watch, and for a capture in format 1. */
  traces: Both<Trace>;
  /** The results that the script itself compares. */
  compared?: Both<Operation>;
}

interface Model {
  calls: Call[];
  result?: Operation;
}

const COMPARISONS = ['assert_close', 'allclose', 'isclose', 'equal'];
/** A script that has none of those may print a difference. */
const DIFFERENCES = ['sub', 'mse_loss'];

export function runsOf(captures: Both<Capture>): Runs {
  return { captures, traces: both(captures, traceOf) };
}

/** Tells two models apart by what each result was computed from. */
export function modelsIn(capture: Capture, choice: { line?: Place; swap?: boolean }): Runs {
  const trace = traceOf(capture);
  const traced = capture.calls.filter((call) => isIn(trace, call) && !call.isRepeat);
  const upstream = callsUpstream(trace, traced);
  const models = comparedModels(trace, traced, upstream, choice.line) ?? unlinked(traced, upstream);
  const isLibrary = models.map(({ calls }) => isInLibrary(trace.of(calls[0])?.location));
  // The reference is the model from a library, if only one is.
  const isSwapped = (isLibrary[1] && !isLibrary[0]) !== Boolean(choice.swap);
  return runsFrom(capture, isSwapped ? [models[1], models[0]] : models);
}

/** For a second run of one script, which makes the same calls first but may go on further. */
export function sameModelsIn(capture: Capture, earlier: Runs): Runs {
  const trace = traceOf(capture);
  const models = both(earlier.captures, ({ calls }, side) => ({
    calls: calls.flatMap(({ id }) => capture.calls.at(id) ?? []),
    result: trace.get(earlier.compared?.[side].id),
  }));
  return runsFrom(capture, models);
}

function runsFrom(capture: Capture, [a, b]: Both<Model>): Runs {
  const trace = traceOf(capture);
  const traced = [...a.calls, ...b.calls];
  const upstream = callsUpstream(trace, traced);
  const bits = (calls: Call[]): bigint =>
    calls.reduce((all, call) => all | (1n << BigInt(traced.indexOf(call))), 0n);
  const [ofA, ofB] = [bits(a.calls), bits(b.calls)];
  const traceFor = ({ calls }: Model, own: bigint, others: bigint): Trace => {
    const reached = trace.operations.filter(({ id }) => {
      const from = upstream.get(id) ?? 0n;
      return (from & own) !== 0n && (from & others) === 0n;
    });
    return new Trace(
      trace.ancestors([...reached, ...calls.flatMap((call) => trace.of(call) ?? [])]),
    );
  };
  return {
    captures: both([a, b], ({ calls }) => withCalls(capture, calls)),
    traces: [traceFor(a, ofA, ofB), traceFor(b, ofB, ofA)],
    compared: a.result && b.result && [a.result, b.result],
  };
}

export function isIn(trace: Trace, call: Call): boolean {
  const own = call.process.operations.get(call.traced?.operation ?? -1);
  return own !== undefined && trace.of(call) === own;
}

function traceOf({ calls }: Capture): Trace {
  return new Trace(calls.find(({ traced }) => traced)?.process.operations.values() ?? []);
}

/** For each operation, a bit for each of the calls that it depends on. */
function callsUpstream(trace: Trace, calls: Call[]): Map<number, bigint> {
  const own = new Map(calls.map(({ traced }, at) => [traced?.operation, 1n << BigInt(at)]));
  const upstream = new Map<number, bigint>();
  for (const { id, parents } of trace.operations) {
    const inherited = parents.reduce((all, parent) => all | (upstream.get(parent) ?? 0n), 0n);
    upstream.set(id, inherited | (own.get(id) ?? 0n));
  }
  return upstream;
}

function callsIn(bits: bigint, calls: Call[]): Call[] {
  return calls.filter((_, at) => (bits >> BigInt(at)) & 1n);
}

/** Of several comparisons, on the line if one is named, the last whose results differ counts. */
function comparedModels(
  trace: Trace,
  calls: Call[],
  upstream: Map<number, bigint>,
  line: Place | undefined,
): Both<Model> | undefined {
  const found = trace.operations.flatMap((comparison) => {
    const results = [...COMPARISONS, ...DIFFERENCES].includes(comparison.name)
      ? trace.parentsOf(comparison)
      : [];
    if (results.length !== 2) return [];
    const bits = results.map(({ id }) => upstream.get(id) ?? 0n);
    const models = both([0, 1], (side) => ({
      calls: callsIn(bits[side] & ~bits[1 - side], calls),
      result: results[side],
    }));
    return models.every((each) => each.calls.length > 0) ? { comparison, models } : [];
  });
  const isOnLine = ({ comparison: { location } }: (typeof found)[number]): boolean =>
    location !== undefined && location.file === line?.file && location.line === line.line;
  const explicit = found.filter(({ comparison }) => COMPARISONS.includes(comparison.name));
  const eligible = [explicit.filter(isOnLine), explicit].find(({ length }) => length > 0) ?? found;
  const differs = ({ models: [{ result: a }, { result: b }] }: (typeof found)[number]): boolean =>
    (errorBetween(a, b, true) ?? 0) > SAME_RESULT[coarsest([a.dtype, b.dtype])];
  const chosen = eligible.findLast(differs) ?? eligible.at(-1);
  if (!chosen) return undefined;
  const [first, second] = chosen.models;
  // `assert_close` takes the expected value second. Otherwise the reference is what ran first.
  const isReversed =
    chosen.comparison.name === 'assert_close' || second.calls[0].id < first.calls[0].id;
  return isReversed ? [second, first] : [first, second];
}

/** For a comparison outside PyTorch: passes that share no result, grouped by where they start. */
function unlinked(calls: Call[], upstream: Map<number, bigint>): Both<Model> {
  let passes: bigint[] = [];
  for (const { traced } of calls) {
    const own = upstream.get(traced?.operation ?? -1) ?? 0n;
    const joined = passes.filter((each) => each & own).reduce((all, each) => all | each, own);
    passes = [...passes.filter((each) => !(each & own)), joined];
  }
  const all = passes.map((bits) => callsIn(bits, calls)).sort(([a], [b]) => a.id - b.id);
  const bySite = [...groupBy(all, ([{ site }]) => site).values()].map((own) => own.flat());
  const models = all.length === 2 ? all : bySite;
  if (models.length === 2) return [{ calls: models[0] }, { calls: models[1] }];
  throw new CheckProblem({
    code: 'not-compared',
    message: `A single run must have two models with attention, and this one has ${counted(models.length, 'model')}.`,
    nextStep:
      'Give two scripts, or compare the two outputs with torch.allclose or torch.testing.assert_close.',
  });
}

/** Each model's steps count from its own first, since one may run backward before the other starts. */
function withCalls(capture: Capture, calls: Call[]): Capture {
  const [{ step: first }] = calls;
  return {
    ...capture,
    sites: capture.sites.filter((site) => calls.some((call) => call.site === site)),
    calls: calls.map((call) => ({
      ...call,
      step: call.step - first,
      backward: call.backward && { ...call.backward, step: call.step - first },
    })),
  };
}
