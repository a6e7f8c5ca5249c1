/** Runs the scripts of a comparison, compares them, and runs B again to look past a cause. */
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import type { Capture } from '../capture/capture';
import { CheckProblem, usage } from '../common/problems';
import { compareRuns } from '../compare-runs/compare-runs';
import { lookPast } from '../compare-runs/look-past';
import { modelsIn, runsOf, sameModelsIn } from '../compare-runs/runs';
import type { Substitutes } from '../compare-runs/substitutes';
import { listed } from '../model/format';
import type { ComparedRuns, ComparisonRequest, ScriptToCompare } from '../protocol/comparison';
import type { Diagnoser } from './diagnoser';
import { holdCaptures } from './store/holders';
import type { OpenCaptures } from './store/open-captures';
import { readSetAside } from './store/set-aside';

export async function compare(
  request: ComparisonRequest,
  diagnoser: Diagnoser,
  open: OpenCaptures,
): Promise<ComparedRuns> {
  const { runs: given, roots } = request;
  if (given.length < 1 || given.length > 2)
    throw usage('A comparison takes one run or two.', 'Choose again.');
  // Read first, so that a mistyped folder is refused before any script has run.
  const stored = given.map((each) =>
    typeof each === 'string' ? open.read(each, roots).capture : each,
  );
  const releases: (() => void)[] = [];
  try {
    const captures: Capture[] = [];
    for (const each of stored) {
      captures.push('target' in each ? await run(each, diagnoser) : each);
      releases.push(holdCaptures([captures[captures.length - 1].path]));
    }
    const last = captures[captures.length - 1];
    const sides = given.length === 1 ? modelsIn(last, request) : runsOf([captures[0], last]);
    const { substitutes, ...compared } = await compareRuns(sides, await diagnoser.replayOptions());
    const [{ verdict, first, notes }, script] = [compared.comparison, given[given.length - 1]];
    if (verdict !== 'same' && given.length === 2 && typeof given[0] !== 'string')
      notes.push(...unseenFiles(captures[0]));
    if (!first || !substitutes) return compared;
    if (typeof script === 'string') {
      notes.push(
        'Later calls may have causes of their own. Give B as a script, to look past the first.',
      );
      return compared;
    }
    await withSecondRun(script, substitutes, diagnoser, async (second) => {
      const isShifted = substitutes.shifts.length > 0;
      if (!isRepeated(last, second, isShifted)) {
        notes.push('B did not repeat its first run, so nothing past the first cause was compared.');
        return;
      }
      const again =
        given.length === 1 ? sameModelsIn(second, sides) : runsOf([captures[0], second]);
      await lookPast(first, again, { ...(await diagnoser.replayOptions()), isShifted });
    });
    return compared;
  } finally {
    for (const release of releases) release();
  }
}

async function run(script: ScriptToCompare, diagnoser: Diagnoser): Promise<Capture> {
  const capture = await diagnoser.run({ ...script, comparison: {} });
  if (!capture.manifest.halted) return capture;
  throw new CheckProblem({
    code: 'cancelled',
    message: 'The comparison was cancelled.',
    nextStep: 'Nothing was compared.',
  });
}

/** A script may save its weights or its input for the other to load. */
function unseenFiles({ path }: Capture): string[] {
  const names =
    readSetAside(path)
      ?.written.slice(0, 3)
      .map((file) => basename(file)) ?? [];
  if (names.length === 0) return [];
  return [
    `What A wrote (${listed(names)}) was set aside, so B could not read it. If B should, use --write or attnscope.write.`,
  ];
}

async function withSecondRun(
  script: ScriptToCompare,
  { outputs, shifts }: Substitutes,
  diagnoser: Diagnoser,
  use: (second: Capture) => Promise<void>,
): Promise<void> {
  const folder = mkdtempSync(join(tmpdir(), 'attnscope-compare-'));
  try {
    const substitutes = join(folder, 'substitutes');
    mkdirSync(substitutes);
    writeFileSync(join(substitutes, 'shifts.json'), JSON.stringify(shifts));
    for (const { call, read } of outputs) {
      const heads = read().map((each) => Buffer.from(Float32Array.from(each).buffer));
      writeFileSync(join(substitutes, `${call}.float32`), Buffer.concat(heads));
    }
    const destination = { folder: join(folder, 'capture') };
    await use(
      await diagnoser.run({ ...script, write: false, destination, comparison: { substitutes } }),
    );
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** Data may come from a source of random numbers that has no seed. */
function isRepeated(one: Capture, other: Capture, isShifted: boolean): boolean {
  const [a, b] = [one, other].map(({ calls }) => calls.filter(({ traced }) => traced));
  const [before, now] = [a, b].map((calls) => calls.at(0)?.tensors.v.norm ?? NaN);
  return a.length <= b.length && (isShifted || Math.abs(before - now) <= 1e-4 * before);
}
