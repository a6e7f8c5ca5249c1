import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { attnscope, lineWith, project } from '../support/cli';
import { isRunning } from '../support/processes';
import {
  ATTENTION_LINE,
  expectGradientsCompared,
  probed,
  TORCHRUN,
  weightsAlone,
  weightsIn,
} from '../support/two-ranks';

const SCRIPT = readFileSync(join(import.meta.dirname, 'scripts', 'ddp.py'), 'utf8');

function underTorchrun(command: string, ...args: string[]) {
  const cwd = project({ 'train.py': SCRIPT });
  const running = attnscope([command, '--json', '--', ...TORCHRUN, 'train.py', ...args], cwd, {
    PET_LOCAL_ADDR: '127.0.0.1',
  });
  return Object.assign(running, { cwd });
}

test.concurrent.each([
  ['check', 2],
  ['watch', 9],
])('%s names the rank where a NaN began, and the ranks stop together', async (command, step) => {
  const { status, report, stderr } = await underTorchrun(command, 'scores', String(step));
  expect([status, report.problem, report.coverage.ranks]).toEqual([1, undefined, [0, 1]]);
  expect(report.findings).toMatchObject([
    {
      code: 'logit-range',
      line: lineWith(SCRIPT, '# attends'),
      evidence: { rank: 1, receivedBy: [0], step, module: 'Sequential.0' },
    },
  ]);
  expect(report.findings[0].message).toContain('began on rank 1; rank 0 only received it');
  const folders = readdirSync(join(report.capture!, 'processes'));
  expect(folders.flatMap((name) => /^rank\d/.exec(name) ?? [])).toEqual(['rank0', 'rank1']);
  expect(stderr).not.toContain('Traceback');
});

test.concurrent("a rank's own exception is told from the others' lost connection", async () => {
  const { problem } = (await underTorchrun('watch', 'raise', '5')).report;
  expect(problem).toMatchObject({ code: 'script-failed', line: lineWith(SCRIPT, '# raises') });
  expect(problem?.message).toContain('at step 5 on rank 1 with AssertionError: a bad shard');
});

test.concurrent(
  'a second Ctrl+C ends ranks that hang and ignore signals, and the watch reports',
  async () => {
    const running = underTorchrun('watch', 'hang', '6');
    const files = [0, 1].map((rank) => join(running.cwd, `pid-${rank}`));
    const pids = () => files.map((file) => (existsSync(file) ? Number(readFileSync(file)) : 0));
    await expect.poll(() => pids().every(Boolean), { timeout: 120_000 }).toBe(true);
    running.child.kill('SIGINT');
    await setTimeout(1000);
    expect(isRunning(pids()[1])).toBe(true);
    running.child.kill('SIGINT');
    const { status, report } = await running;
    expect([status, report.coverage.stoppedAt, report.coverage.steps]).toEqual([0, 'halted', 6]);
    expect(pids().map(isRunning)).toEqual([false, false]);
  },
);

test.concurrent(
  'a model of FSDP2 and DTensors is tested whole, and trains as it does alone',
  async () => {
    const command = [...TORCHRUN, 'with_torch.py', 'leak', 'mixed'];
    const { report, stderr } = await probed(['check'], command);
    expect(report.findings).toMatchObject([{ code: 'leak', line: ATTENTION_LINE }]);
    expectGradientsCompared(report);
    expect(weightsIn(stderr)).toEqual(await weightsAlone(command));
  },
);
