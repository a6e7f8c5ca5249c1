/** A report's parts in words, the same in the terminal, the editor and the panel. */
import { counted, formatError, formatNumber, formatShape, grouped, listed } from '../model/format';
import type { KeptCall, SiteTensor } from '../protocol/heatmap';
import type {
  CallSite,
  Evidence,
  Figure,
  Finding,
  FindingCode,
  Proof,
  ReplaySummary,
  Report,
} from '../protocol/report';
import type { Reproducer } from '../protocol/reproducer';
import { describeGaps } from './experiments';
import { describeCleanSweep } from './kernel-tests';
import { TENSOR_NAMES, titleOf } from './names';
import { callShare, describeShares, LARGE_ERROR, sharesOf } from './shares';

export function describeEngine(engine: Report['engine']): string {
  if (engine.kind === 'dawn') {
    return `Dawn on ${engine.adapter}${engine.incidents ? ` (${engine.incidents.join('; ')})` : ''}`;
  }
  return engine.kind === 'cpu'
    ? `the float64 reference on the CPU (${engine.reason})`
    : engine.reason;
}

/** Describes a clean verdict, with everything that it does not cover. */
export function describeClean(report: Report): string {
  if (report.kernel) return describeCleanSweep(report.kernel, report.coverage);
  const { predictionIncomplete, compiled, redirected, sites, turnedOff, unrecordedRanks } =
    report.coverage;
  const error = largestErrorIn(report.coverage);
  return [
    describeRun(report),
    error > LARGE_ERROR &&
      `rounding leaves errors of up to ${formatError(error)}, which could hide a fault`,
    describeGaps(report.coverage),
    sites.some(({ hasUnreadCalls }) => hasUnreadCalls) && 'some calls could not be read',
    unrecordedRanks && `${counted(unrecordedRanks.length, 'rank')} not recorded`,
    turnedOff && 'part of the probe was off in this PyTorch',
    redirected && 'run on the CPU in place of CUDA',
    compiled === 'stand-ins' && 'eager stand-ins were checked, not the compiled code',
    predictionIncomplete && 'the prediction could not be made in full',
  ]
    .filter(Boolean)
    .join('; ');
}

function largestErrorIn({ sites }: Report['coverage']): number {
  return sites.reduce((most, { largestError = 0 }) => Math.max(most, largestError), 0);
}

function describeRun({ coverage, calls, replayed }: Report): string {
  if (replayed)
    return isWhollyFinite(replayed)
      ? 'Replayed, with no NaN or Inf'
      : 'Replayed, but some results are too large for float32';
  const { sites, steps, nonfiniteElsewhere } = coverage;
  const soFar = coverage.stoppedAt === 'running' ? ' so far' : '';
  const inSteps = `${steps > 0 ? ` in ${counted(steps, 'step')}` : ''}${soFar}`;
  if (nonfiniteElsewhere)
    return `No fault in attention${inSteps}, but other gradients are NaN or Inf`;
  if (coverage.experiments && calls.every(({ count }) => count === 0))
    return `No fault found${inSteps} by experiments on the model; no attention call could be replayed`;
  if (steps === 0 && sites.some(({ compared }) => compared === 'output')) {
    const compared = sites.reduce((sum, { callsCompared }) => sum + callsCompared, 0);
    const seen = calls.reduce((sum, { count }) => sum + count, 0);
    return `No fault found in forward passes${soFar}, with no training; outputs compared in ${grouped(Math.min(compared, seen))} of ${counted(seen, 'call')}`;
  }
  if (sites.length > 0 && sites.every((site) => site.compared !== 'gradients'))
    return `No NaN or Inf${inSteps}; gradients were not compared`;
  const shares = [...sharesOf(sites), callShare(sites, calls)];
  const partial = describeShares(shares);
  return `No fault found${inSteps}${partial.length > 0 ? `; gradients compared in ${listed(partial)}` : ''}`;
}

function isWhollyFinite({ norms }: ReplaySummary): boolean {
  return Object.values(norms).every((norm) => typeof norm === 'number');
}

/** What `replay` found, a sentence each. */
export function describeReplay(replayed: ReplaySummary, replayMs = 0): string[] {
  const { description, largestScore, emptyRows, norms, saved } = replayed;
  const sizes = Object.entries(norms).map(([name, value]) => `${name} ${figureValue({ value })}`);
  return [
    `${description}.`,
    `Largest score ${figureValue({ value: largestScore })}. Norms: ${sizes.join(', ')}.`,
    ...(emptyRows > 0 ? [`Queries with every key masked: ${grouped(emptyRows)}.`] : []),
    `Forward and backward took ${formatNumber(replayMs, 3)} ms.`,
    ...(saved ? [`Saved to ${saved}.`] : []),
  ];
}

export function figureValue({ value }: Pick<Figure, 'value'>): string {
  if (typeof value === 'string') return value;
  const isCount = Number.isInteger(value) && value >= 1e4 && value < 1e6;
  return isCount ? grouped(value) : formatNumber(value, 3);
}

/** Such as "6 steps". */
export function describeLength({ steps, stoppedAt }: Report['coverage']): string {
  return steps === 0 && stoppedAt === 'end' ? 'forward passes alone' : counted(steps, 'step');
}

export function describeWhere({ rank, step, sample, head, row, tensor }: Evidence): string {
  const spot =
    tensor &&
    `, sample ${sample ?? 0}, head ${head ?? 0}, row ${row ?? 0} of ${TENSOR_NAMES[tensor]}`;
  return `step ${step}${rank === undefined ? '' : ` on rank ${rank}`}${spot ?? ''}`;
}

export function describeSite({ rank, module, line, test }: CallSite): string {
  const parts = [module ?? `line ${line}`, rank !== undefined && `rank ${rank}`, test];
  return parts.filter(Boolean).join(', ');
}

const STATES: Record<KeptCall['state'], string> = {
  nonfinite: 'NaN or Inf',
  wrong: 'wrong',
  agrees: 'agrees',
  'not-compared': 'not compared',
};

export function describeOutcome(
  { call, state, hasBackward }: KeptCall,
  { findings }: Report,
): string {
  const own = findings.filter(({ evidence }) => evidence.call === call);
  const has = (code: FindingCode): boolean =>
    own.some((each) => each.code === code && !each.predicted);
  if (state === 'agrees' || state === 'not-compared') {
    if (has('wrong-output')) return 'output differs';
    if (has('wrong-gradient')) return 'a gradient differs';
    if (has('no-gradient')) return 'a gradient is missing';
  }
  if (!hasBackward && state === 'not-compared') return 'forward only';
  const isForecast = own.some(({ predicted }) => predicted);
  return isForecast ? `${STATES[state]} here, predicted to fail` : STATES[state];
}

/** A line each, in columns. */
export function tabulateTensors(tensors: SiteTensor[]): string[] {
  const rows = tensors.map(({ name, dtype, shape, strides, items }) => [
    titleOf(name).replace(/^the /, ''),
    dtype,
    formatShape(shape),
    `strides (${strides.join(', ')})${items === undefined ? '' : `, nested with ${counted(items, 'item')}`}`,
  ]);
  const widthOf = (column: number): number => Math.max(...rows.map((row) => row[column].length));
  return rows.map((row) =>
    row
      .map((cell, at) => cell.padEnd(widthOf(at)))
      .join('  ')
      .trimEnd(),
  );
}

export function describeFix({ fix }: Finding): string {
  const how = fix.trial?.outcome === 'passed' ? ': the script was run with it' : '';
  return `Fix${fix.verified ? ` (verified${how})` : ''}: ${fix.summary}`;
}

export function describeProof({ change, measure, before, after }: Proof): string {
  return `With ${change}, ${measure} goes from ${before} to ${after}.`;
}

/** Whether a clean verdict holds without a caveat. Calls that repeat a shape are only sampled. */
export function isWhollyClean({ coverage, replayed, kernel }: Report): boolean {
  if (kernel) return kernel.caveats.length === 0;
  if (coverage.predictionIncomplete || coverage.compiled === 'stand-ins') return false;
  if (coverage.unrecordedRanks) return false;
  if (replayed) return isWhollyFinite(replayed);
  if (describeGaps(coverage) ?? coverage.sites.length === 0) return false;
  const { nonfiniteElsewhere, turnedOff, sites } = coverage;
  if (nonfiniteElsewhere || turnedOff || sites.some(({ hasUnreadCalls }) => hasUnreadCalls))
    return false;
  const isForwardOnly =
    coverage.steps === 0 && sites.every(({ compared }) => compared === 'output');
  return (
    (isForwardOnly || describeShares(sharesOf(sites)).length === 0) &&
    largestErrorIn(coverage) <= LARGE_ERROR
  );
}

export function describeTensors({ bytes }: Reproducer): string {
  const size = bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${formatNumber(bytes / 1e6)} MB`;
  return `${size} of your model's activations`;
}
