/** Keeps the list of runs on the disk, one file a run, and restores it when the editor starts. */
import { createHash } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as vscode from 'vscode';
import { uncheckedDiagnosis } from '../../common/problems';
import { messageOf } from '../../model/format';
import type { Diagnosis } from '../../protocol/engine-messages';
import type { Finding, Problem } from '../../protocol/report';
import type { Feature } from '../feature';
import { Baseline, type SavedBaseline } from './baseline';
import { type Origin, Result } from './result';
import { runNode } from './tree-nodes';

interface SavedRun {
  /** A report is a contract, but an overview holds only for the build that made it. */
  build: string;
  subject: string;
  origin: Origin;
  time: number;
  needsReading: boolean;
  diagnosis: Diagnosis;
  baseline: SavedBaseline;
}

const UNFINISHED: Problem = {
  code: 'cancelled',
  message: 'The editor closed during this run.',
  nextStep: 'Open it to diagnose what was captured.',
};

export const savedRuns: Feature = ({ context, engines, output, results }) => {
  const folder = vscode.Uri.joinPath(context.storageUri ?? context.globalStorageUri, 'runs').fsPath;
  let digest: string | undefined;
  const build = (): string => (digest ??= hashOf(readFileSync(join(engines.dist, 'engine.js'))));
  const fileOf = ({ subject, uri }: Result): string =>
    join(folder, `${hashOf(`${subject.toString()} ${uri.toString()}`)}.json`);
  const attempt = <T>(what: string, work: () => T): T | undefined => {
    try {
      return work();
    } catch (error) {
      output.appendLine(`The list of runs could not ${what}: ${messageOf(error)}.`);
      return undefined;
    }
  };
  // A trial replaces a finding's fix, and nothing else in a result changes.
  const partsOf = (result: Result): (Result | Finding['fix'])[] => [
    result,
    ...result.report.findings.map(({ fix }) => fix),
  ];
  /** Only these files are ever removed: windows with no folder open share the rest. */
  const known = new Map<string, ReturnType<typeof partsOf>>();

  const names = attempt('be read', () => {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    return readdirSync(folder).filter((name) => name.endsWith('.json'));
  });
  const restored = (names ?? []).flatMap(
    (name) =>
      attempt(`restore ${name}`, () => {
        const run = JSON.parse(readFileSync(join(folder, name), 'utf8')) as SavedRun;
        const result = resultOf(run, run.build === build());
        requireWhole(result);
        known.set(join(folder, name), partsOf(result));
        return result;
      }) ?? [],
  );
  void results.restore(restored);

  return results.onDidChange(() => {
    const listed = new Map(
      results.listed.filter(({ isExample }) => !isExample).map((each) => [fileOf(each), each]),
    );
    for (const [file, result] of listed) {
      const parts = partsOf(result);
      if (known.get(file)?.every((part, at) => part === parts[at]) || !result.isSettled) continue;
      known.set(file, parts);
      attempt('be saved', () => {
        writeFileSync(`${file}.new`, JSON.stringify(savedFrom(result, build())));
        renameSync(`${file}.new`, file);
      });
    }
    for (const file of [...known.keys()].filter((each) => !listed.has(each))) {
      known.delete(file);
      attempt('be saved', () => {
        rmSync(file, { force: true });
      });
    }
  });
};

/** One run that cannot be listed would take the whole list with it. */
function requireWhole(result: Result): void {
  runNode(result, true).children?.();
  if (Number.isNaN(result.time.getTime()) || result.files.some((file) => typeof file !== 'string'))
    throw new Error('it is damaged');
}

function hashOf(content: string | Buffer): string {
  return createHash('sha256').update(content).digest('hex').slice(0, 32);
}

/** The request is left out, since its environment may hold secrets. */
function savedFrom(result: Result, build: string): SavedRun {
  const { report, overview, source, edited, loaded, script, origin, needsReading } = result;
  return {
    build,
    subject: result.subject.toString(),
    origin,
    time: result.time.getTime(),
    needsReading,
    diagnosis: { report, overview, source, edited, loaded, script },
    baseline: result.baseline.saved(result.files),
  };
}

function resultOf(run: SavedRun, isOfThisBuild: boolean): Result {
  const { report } = run.diagnosis;
  // What a watch had found so far says nothing of the steps that followed.
  const isUnfinished = report.coverage.stoppedAt === 'running';
  const blank = uncheckedDiagnosis(UNFINISHED, report.capture);
  const diagnosis = {
    ...run.diagnosis,
    ...(!isOfThisBuild && { overview: blank.overview }),
    ...(isUnfinished && blank),
  };
  const subject = vscode.Uri.parse(run.subject);
  return Object.assign(new Result(diagnosis, subject, run.origin, Baseline.from(run.baseline)), {
    time: new Date(run.time),
    isRestored: true,
    needsReading: run.needsReading || isUnfinished || !isOfThisBuild,
  });
}
