import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { explainLog } from '../../extension/explain/explain';
import { blamedIn, causesIn, logOf, ON_CPU } from '../explain/expected';
import { attnscope, project, PYTHON } from '../support/cli';
import { ROOT } from '../support/files';

test('what the installed PyTorch raises is explained', () => {
  const cwd = project();
  const script = join(ROOT, 'test', 'explain', 'failures.py');
  execFileSync(PYTHON, [script, ...Object.keys(ON_CPU)], { cwd });
  for (const [name, [causes, source]] of Object.entries(ON_CPU)) {
    const log = readFileSync(join(cwd, `${name}.txt`), 'utf8');
    const { report } = explainLog(log);
    expect(causesIn(report), log).toBe(causes);
    if (source) expect(blamedIn(log, report), name).toContain(source);
    else expect(report.problem?.code, name).toBe('not-attention');
  }
});

test('a file or a pipe is explained with no Python', async () => {
  const cwd = project({ 'run.log': logOf('flex_model_overflow') });
  const piped = attnscope(['explain', '-'], cwd, { PATH: '' });
  piped.child.stdin?.end(logOf('large_scores'));
  const { status, stdout } = await piped;
  expect(status).toBe(1);
  expect(stdout).toContain('/project/failures.py:61: possible cause [logit-range]');
  expect(stdout).toContain('attnscope check /project/failures.py');

  const read = await attnscope(['explain', 'run.log', '--gpu', 'h100', '--json'], cwd, {
    PATH: '',
  });
  expect(read.status).toBe(1);
  expect(read.report.findings).toMatchObject([
    { code: 'shared-memory', message: expect.stringContaining('not the limit of H100') },
  ]);
});

test.each([
  [['plain.log'], 'not-attention'],
  [['other.log'], 'not-recognised'],
  [['absent.log'], 'bad-log'],
  [['/dev/zero'], 'bad-log'],
  [['other.log', '--gpu', 'voodoo'], 'usage'],
])('%j is never shown as clean', async (args, code) => {
  const cwd = project({ 'plain.log': logOf('ordinary_split'), 'other.log': 'KeyError: 3' });
  const { status, report } = await attnscope(['explain', ...args, '--json'], cwd);
  expect(status).toBe(2);
  expect(report).toMatchObject({ verdict: 'unchecked', findings: [], problem: { code } });
});
