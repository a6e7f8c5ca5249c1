import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { expect, type ExpectStatic, test } from 'vitest';
import {
  attnscope,
  type Outcome,
  project,
  PYTHON,
  QUICK_PYTHON,
  torchScript,
} from '../support/cli';
import { checked } from '../support/engine';
import { ENDLESS_SCRIPT, isRunning } from '../support/processes';

const HEALTHY = torchScript(`
q = torch.randn(1, 2, 8, 8, requires_grad=True)
attend(q, q, q).cos().sum().backward()
`);

function expectUnchecked(
  expect: ExpectStatic,
  { status, report }: Pick<Outcome, 'status' | 'report'>,
  code: string,
  message: RegExp,
  more = {},
) {
  expect(report).toMatchObject({
    verdict: 'unchecked',
    findings: [],
    problem: { code, message: expect.stringMatching(message), ...more },
  });
  expect(report.problem?.nextStep).toMatch(/\w+ \w+/);
  expect(status).toBe(2);
}

test.concurrent.for([
  ['a syntax error', 'import torch\nfor x in:\n', 'syntax-error', /syntax error/, { line: 2 }],
  [
    'its own exception',
    `${HEALTHY}open("données.csv")`,
    'script-failed',
    /at step 1 with FileNotFoundError.*données/,
    { line: 4 },
  ],
  [
    'a missing package',
    'import not_installed_anywhere',
    'script-failed',
    /before any attention call/,
    { line: 1 },
  ],
  [
    'a process group and no launcher',
    torchScript('\ntorch.distributed.init_process_group("gloo")'),
    'script-failed',
    /RANK/,
    { line: 2, nextStep: expect.stringContaining('torchrun') },
  ],
  [
    "a launcher's variable and no launcher",
    'import os\nos.environ["LOCAL_RANK"]',
    'script-failed',
    /KeyError/,
    { line: 2, nextStep: expect.stringContaining('torchrun') },
  ],
  ['its own exit status', `${HEALTHY}raise SystemExit(3)`, 'script-failed', /status 3/, {}],
  ['a kill', `${HEALTHY}import os; os.kill(os.getpid(), 9)`, 'script-failed', /SIGKILL/, {}],
  [
    'no attention',
    torchScript('\ntorch.ones(2, requires_grad=True).sum().backward()'),
    'no-attention',
    /no attention was seen/,
    {},
  ],
  [
    'a backward that always raises and is caught',
    torchScript(`
q = torch.randn(1, 2, 8, 8, requires_grad=True)
try: attend(q, q, q).exp().add_(1).sum().backward()
except RuntimeError: pass`),
    'script-failed',
    /inplace/,
    { line: 3 },
  ],
  ['an empty file', '', 'no-attention', /no attention was seen/, {}],
  [
    'shapes that PyTorch refuses',
    torchScript('\nattend(torch.ones(2, 3, 4), torch.ones(5, 3, 6), torch.ones(2, 3, 4))'),
    'script-failed',
    /RuntimeError/,
    { line: 2 },
  ],
  [
    'only nested tensors that are ragged in their heads',
    torchScript(
      '\nx = torch.nested.nested_tensor([torch.ones(2, 3, 8), torch.ones(1, 3, 8)]); attend(x, x, x)',
    ),
    'not-compared',
    /nested/,
    {},
  ],
] as const)(
  'a script with %s is never clean',
  async ([, script, code, message, more], { expect }) => {
    // A fork imitates how an interpreter ends, so a script that fails gets the real one.
    const python = code === 'not-compared' ? QUICK_PYTHON : PYTHON;
    expectUnchecked(expect, await checked(script, { python }), code, message, more);
  },
);

test.concurrent('no Python', async ({ expect }) => {
  const folder = project({ 'train.py': HEALTHY });
  expectUnchecked(
    expect,
    await attnscope(['check', '--json', 'train.py'], folder, { PATH: folder }),
    'no-python',
    /No Python/,
  );
  expectUnchecked(
    expect,
    await attnscope(['check', '--json', '--python', './nowhere', 'train.py'], folder),
    'no-python',
    /nowhere/,
  );
  expectUnchecked(
    expect,
    await attnscope(['check', '--json', '--', PYTHON, '-S', '-c', 'pass'], folder),
    'no-python',
    /without loading the probe/,
  );
});

test.concurrent('no torch', async ({ expect }) => {
  const folder = project({ 'train.py': HEALTHY });
  execFileSync(PYTHON, ['-m', 'venv', '--without-pip', 'bare'], { cwd: folder });
  const python = join(folder, 'bare', 'bin', 'python');
  expectUnchecked(
    expect,
    await attnscope(['check', '--json', '--python', python, 'train.py'], folder),
    'no-torch',
    /bare.*has no PyTorch/,
  );
  const doctor = await attnscope(['doctor', '--python', python], folder);
  expect([doctor.status, doctor.stdout]).toEqual([2, expect.stringMatching(/failed +torch/)]);
});

test.concurrent.for([
  [['check', '--json'], 'usage', /script/],
  [['check', '--json', '--steps', '0', 'train.py'], 'usage', /whole number/],
  [['check', '--json', '--python', PYTHON, 'missing.py'], 'no-script', /missing\.py/],
  [['check', '--json', '--python', PYTHON, '--out', '.', 'train.py'], 'usage', /not empty/],
  [['report', '--json', '.'], 'bad-capture', /not a capture/],
] as const)('attnscope %j is refused', async ([args, code, message], { expect }) => {
  expectUnchecked(
    expect,
    await attnscope([...args], project({ 'train.py': HEALTHY })),
    code,
    message,
  );
});

async function startEndless(expect: ExpectStatic) {
  const folder = project({ 'train.py': ENDLESS_SCRIPT });
  const running = attnscope(['check', '--json', '--python', PYTHON, 'train.py'], folder);
  await expect
    .poll(() => existsSync(join(folder, '.cache', 'pids.json')), { timeout: 90_000 })
    .toBe(true);
  const pids: Record<'script' | 'worker' | 'engine', number> = JSON.parse(
    readFileSync(join(folder, '.cache', 'pids.json'), 'utf8'),
  );
  const expectAllEnded = () =>
    expect.poll(() => Object.values(pids).filter(isRunning), { timeout: 20_000 }).toEqual([]);
  return { folder, running, pids, expectAllEnded };
}

test.concurrent('a killed engine is reported, and leaves no script behind', async ({ expect }) => {
  const { running, pids, expectAllEnded } = await startEndless(expect);
  process.kill(pids.engine, 'SIGKILL');
  expectUnchecked(expect, await running, 'engine-stopped', /SIGKILL/);
  await expectAllEnded();
});

test.concurrent('a killed command leaves nothing behind', async ({ expect }) => {
  const { running, expectAllEnded } = await startEndless(expect);
  running.child.kill('SIGKILL');
  await expectAllEnded();
});

test.concurrent(
  'nor does one that is killed as its engine is about to write',
  async ({ expect }) => {
    const { running, pids, expectAllEnded } = await startEndless(expect);
    // On waking, the engine's timers run before it reads that its client has gone.
    process.kill(pids.engine, 'SIGSTOP');
    running.child.kill('SIGKILL');
    await setTimeout(1500);
    process.kill(pids.engine, 'SIGCONT');
    await expectAllEnded();
  },
);

test.concurrent('Ctrl+C ends everything, and what was captured still opens', async ({ expect }) => {
  const { folder, running, expectAllEnded } = await startEndless(expect);
  running.child.kill('SIGINT');
  const outcome = await running;
  expectUnchecked(expect, outcome, 'cancelled', /cancelled/);
  await expectAllEnded();
  const later = await attnscope(['report', '--json', outcome.report.capture!], folder);
  expectUnchecked(expect, later, 'cancelled', /stopped before it finished/);
  expect(later.report.coverage.sites).toMatchObject([{ compared: 'gradients' }]);
});
