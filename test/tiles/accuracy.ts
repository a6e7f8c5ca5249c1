/** How well the model foresees compiles, with the recorded lookup out of the way. */
import { modelledFootprint } from '../../extension/model/tiles/estimate';
import { recordedKey } from '../../extension/model/tiles/recorded-key';
import { flexRelease } from '../../extension/model/tiles/releases';
import { type Footprint, isForward } from '../../extension/model/tiles/types';
import { groupBy } from '../../extension/model/group-by';
import { type Compile } from './compiles';
import { isScorable, isSeen, missOf, tableOf } from './misses';

export interface Trial {
  compile: Compile;
  footprint: Footprint;
}

/** Of one block, after opting in. Triton refuses only what exceeds it. */
const LIMITS: Record<string, number> = {
  sm_70: 98_304,
  sm_75: 65_536,
  sm_80: 166_912,
  sm_86: 101_376,
  sm_89: 101_376,
  sm_90: 232_448,
  sm_100: 232_448,
  sm_120: 101_376,
  sm_121: 101_376,
  gfx90a: 65_536,
  gfx942: 65_536,
};

/** These three compile alike, so a compile for one is put to the limits of all. */
const limitsOf = (target: string) =>
  /^sm_8/.test(target) ? [LIMITS.sm_80, LIMITS.sm_86] : [LIMITS[target]];

const keyOf = ({ kernel }: Compile) => Object.values(recordedKey(kernel)).join(' ');

/** With the ranges as they were frozen, and without rows that repeat a seen configuration. */
export function unseenTrials(compiles: Compile[], group: string): Trial[] {
  const seen = new Set(compiles.filter(isSeen).map(keyOf));
  const frozen = tableOf(compiles.filter(isSeen).filter(isScorable).map(missOf));
  return compiles
    .filter((each) => each.group === group && isScorable(each) && !seen.has(keyOf(each)))
    .map((compile) => ({ compile, footprint: modelledFootprint(compile.kernel, frozen) }));
}

/** Each range comes from the other folds. Kernels of one call miss alike, so they share a fold. */
export function crossValidatedTrials(compiles: Compile[], folds: number): Trial[] {
  const calls = groupBy(
    compiles.filter(isSeen).filter(isScorable),
    ({ kernel }) => recordedKey(kernel).call,
  );
  const rows = [...calls.values()].flatMap((ofCall, index) =>
    ofCall.map((compile) => ({ compile, fold: index % folds, miss: missOf(compile) })),
  );
  const tables = Array.from({ length: folds }, (_, fold) =>
    tableOf(rows.filter((row) => row.fold !== fold).map(({ miss }) => miss)),
  );
  return rows.map(({ compile, fold }) => ({
    compile,
    footprint: modelledFootprint(compile.kernel, tables[fold]),
  }));
}

export function scoreOf(trials: Trial[]) {
  const errors = trials.map(({ compile, footprint }) => footprint.bytes / compile.bytes! - 1);
  const verdicts = trials.flatMap(({ compile, footprint: { low, high } }) =>
    limitsOf(compile.kernel.target).map((limit) => ({
      fits: compile.bytes! <= limit,
      said: high <= limit ? 'fits' : low > limit ? 'overflows' : 'borderline',
    })),
  );
  const share = <T>(items: T[], test: (item: T) => boolean) =>
    items.filter(test).length / items.length;
  return {
    kernels: trials.length,
    exact: share(errors, (error) => error === 0),
    close: share(errors, (error) => Math.abs(error) <= 0.05),
    under: Math.min(0, ...errors),
    over: Math.max(0, ...errors),
    inRange: share(
      trials,
      ({ compile, footprint }) =>
        footprint.low <= compile.bytes! && compile.bytes! <= footprint.high,
    ),
    falseFits: verdicts.filter(({ fits, said }) => !fits && said === 'fits').length,
    falseOverflows: verdicts.filter(({ fits, said }) => fits && said === 'overflows').length,
    borderline: share(verdicts, ({ said }) => said === 'borderline'),
  };
}

const isAmd = ({ kernel }: Compile) => kernel.target.startsWith('gfx');
const isNarrow = (compile: Compile) => !isAmd(compile) && compile.kernel.call.dtype !== 'f32';
const minorOf = ({ kernel }: Compile) => Number(flexRelease(kernel.call.torch).series.slice(2));

export const PARTS: Record<string, (compile: Compile) => boolean> = {
  'NVIDIA, 16-bit forward': (each) => isNarrow(each) && isForward(each.kernel.tiles),
  'NVIDIA, 16-bit backward': (each) => isNarrow(each) && !isForward(each.kernel.tiles),
  'NVIDIA, float32 and TF32': (each) => !isAmd(each) && !isNarrow(each),
  AMD: isAmd,
  'No captured tensor': ({ kernel }) => kernel.call.captured.length === 0,
  'Captured tensors': ({ kernel }) => kernel.call.captured.length > 0,
  'torch 2.5 to 2.9': (each) => minorOf(each) < 10,
  'torch 2.10 to 2.16': (each) => minorOf(each) >= 10,
};

/** The cells of a row of the table in docs/reference/tiles.md. */
export function cellsOf(name: string, trials: Trial[]): string[] {
  const score = scoreOf(trials);
  const percent = (share: number) => `${Math.abs(100 * share).toFixed(1)}%`;
  return [
    name,
    score.kernels.toLocaleString('en'),
    ...[score.exact, score.close, score.under, score.over, score.inRange].map(percent),
    ...[score.falseFits, score.falseOverflows].map(String),
    percent(score.borderline),
  ];
}

export function publishedRows(compiles: Compile[]): string[][] {
  const heldOut = unseenTrials(compiles, 'held-out');
  return [
    cellsOf('Held out, all', heldOut),
    ...Object.entries(PARTS).map(([name, isIn]) =>
      cellsOf(
        name,
        heldOut.filter(({ compile }) => isIn(compile)),
      ),
    ),
    cellsOf('Default tiles, unseen', unseenTrials(compiles, 'defaults')),
    cellsOf('Seen, ranges cross-validated', crossValidatedTrials(compiles, 10)),
  ];
}
