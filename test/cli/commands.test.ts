import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'vitest';
import { attnscope, check, project, PYTHON, torchScript } from '../support/cli';
import { caseFile, ROOT } from '../support/files';

const LOOP = torchScript(`
import sys
print(sys.argv[1:])
q = torch.randn(1, 2, 8, 8, requires_grad=True)
for step in range(5):
    attend(q, q, q).cos().sum().backward()
`);

test.concurrent(
  "options after the script are the script's, and --out holds the capture",
  async ({ expect }) => {
    const folder = project({ 'entraînement final.py': LOOP });
    const options = ['--json', '--python', PYTHON, '--steps', '3', '--out', 'my capture'];
    const { status, report, stderr } = await attnscope(
      ['check', ...options, 'entraînement final.py', '--steps', '9', '$(a b)'],
      folder,
    );
    expect([status, stderr]).toEqual([0, "['--steps', '9', '$(a b)']\n"]);
    expect(report).toMatchObject({
      version: 1,
      verdict: 'clean',
      capture: join(folder, 'my capture'),
      calls: [{ file: join(folder, 'entraînement final.py'), line: 6, count: 3 }],
      coverage: { steps: 3, stoppedAt: 'steps' },
    });
    expect(readdirSync(report.capture!).sort()).toEqual([
      '.gitignore',
      'manifest.json',
      'processes',
      'set-aside.jsonl',
      'sources.jsonl',
    ]);
  },
);

test.concurrent(
  'a command after -- is probed, in the processes that it starts too',
  async ({ expect }) => {
    const folder = project({ 'pack/__main__.py': LOOP });
    const launcher =
      'import subprocess, sys; subprocess.run([sys.executable, "-m", "pack"], check=True)';
    const { status, report } = await attnscope(
      ['check', '--json', '--', PYTHON, '-c', launcher],
      folder,
    );
    expect([status, report.calls]).toMatchObject([
      0,
      [{ file: join(folder, 'pack', '__main__.py'), count: 5 }],
    ]);
  },
);

test.concurrent(
  "without --json, the script's output is followed by the report in words",
  async ({ expect }) => {
    const folder = project({
      'train.py': `\ufeff${caseFile('station-forecast/bug.py').replaceAll('\n', '\r\n')}`,
    });
    const { status, stdout } = await attnscope(['check', '--python', PYTHON, 'train.py'], folder);
    expect(status).toBe(1);
    expect(stdout).toMatch(
      /^batch 0 mse[^]*train\.py:17: error \[nonfinite-grad\][^]*Fix: [^]*Engine: Dawn on /,
    );
  },
);

test.concurrent(
  'with no adapter the reference takes over, and the report says why',
  async ({ expect }) => {
    const { report } = await check(caseFile('chat-left-padding/bug.py'), [], {
      VK_ICD_FILENAMES: '/no/such/driver.json',
      ATTNSCOPE_ENGINE: process.platform === 'linux' ? '' : 'cpu',
    });
    expect(report).toMatchObject({
      engine: { kind: 'cpu', reason: expect.stringMatching(/no GPU|asked/) },
      findings: [{ code: 'masked-row' }],
    });
  },
);

test.concurrent('a stored capture is diagnosed with no Python', async ({ expect }) => {
  const folder = project();
  const { status, report } = await attnscope(
    ['report', '--json', join(ROOT, 'test/capture/fixtures/format-1')],
    folder,
    { PATH: folder },
  );
  expect([status, report.findings[0].code]).toEqual([1, 'masked-row']);
});

test.concurrent('doctor tries every part', async ({ expect }) => {
  const { status, stdout } = await attnscope(['doctor', '--json', '--python', PYTHON], project());
  expect(status).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({
    engine: { kind: 'dawn', headsOnGpu: 1 },
    checks: ['node', 'python', 'torch', 'replay'].map((name) => ({ name, status: 'ok' })),
  });
});
