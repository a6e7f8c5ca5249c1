/** Runs a faulty script, makes the edit that its finding offers, and runs it again. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import { applied, fixIn, ignoreIn } from '../../extension/fixes';
import { REWRITES } from '../../extension/fixes/rewrites';
import type { Report } from '../../extension/protocol/report';
import { referenceKernels } from '../../kernels/reference';
import { scratchFolder } from '../support/files';
import { captureOfFork } from '../support/forks';
import { runInForks } from './run';

const scratch = scratchFolder();
afterAll(scratch.remove);

/** Each starts at `# == code kind`. With `none` for its kind, it must be offered no edit. */
const [header, ...sections] = readFileSync(
  join(import.meta.dirname, 'quick_fixes.txt'),
  'utf8',
).split(/^# == /m);
const scripts = sections.map((section, at) => {
  const [code, kind, ...words] = section.split('\n')[0].split(' ');
  const name = [code, kind, ...words].join(' ');
  return { name, code, kind, path: join(scratch.path, `${at}.py`), text: `${header}# ${section}` };
});
type Script = (typeof scripts)[number];

const runs = new Map<string, Pick<Report, 'verdict' | 'findings' | 'problem' | 'coverage'>>();
const outcomes = new Map<Script, ReturnType<typeof fixIn>>();
const editedPath = ({ path }: Script) => path.replace(/\.py$/, '-edited.py');

async function check(files: [path: string, text: string][]) {
  for (const [path, text] of files) writeFileSync(path, text);
  const { ran } = await runInForks(
    files.map(([path]) => path),
    scratch.path,
  );
  for (const [path, fork] of Object.entries(ran)) {
    const capture = captureOfFork(scratch.path, `capture-${runs.size}`, fork);
    const options = { kernels: referenceKernels, now: () => 0, budgetMs: 1 };
    runs.set(path, (await diagnose(capture, options)).report);
  }
}

beforeAll(async () => {
  await check(scripts.map(({ path, text }) => [path, text]));
  const edited = scripts.flatMap((script): [string, string][] => {
    const { text, kind } = script;
    const [finding] = runs.get(script.path)!.findings;
    const edit = finding?.fix.edit;
    const outcome =
      finding && kind === 'ignore'
        ? ignoreIn({ text, line: finding.line, isStale: false }, finding.code)
        : edit && fixIn({ text, line: edit.at.line, isStale: false }, edit);
    if (outcome) outcomes.set(script, outcome);
    return outcome && 'splices' in outcome
      ? [[editedPath(script), applied(text, outcome.splices)]]
      : [];
  });
  await check(edited);
});

test('every kind of edit has a script', () => {
  expect(scripts.map(({ kind }) => kind)).toEqual(expect.arrayContaining(Object.keys(REWRITES)));
});

test.each(scripts)('$name', (script) => {
  const { code, kind } = script;
  const { findings, problem } = runs.get(script.path)!;
  expect(
    findings.map((each) => each.code),
    problem?.message,
  ).toEqual([code]);
  if (kind !== 'ignore') expect(findings[0].fix.edit?.kind ?? 'none').toBe(kind);
  if (kind === 'none') return;
  expect(outcomes.get(script)).toEqual({ title: expect.any(String), splices: expect.any(Array) });
  const after = runs.get(editedPath(script))!;
  expect([after.verdict, after.problem, after.findings.map(({ message }) => message)]).toEqual([
    'clean',
    undefined,
    [],
  ]);
  expect(after.coverage.notes.some((note) => note.includes('silenced'))).toBe(kind === 'ignore');
});
