import { expect, test } from 'vitest';
import { describeClean } from '../../extension/text/summary';
import { lineWith, PYTHON } from '../support/cli';
import {
  experimentsIn,
  probed,
  SCRIPTS,
  TORCHRUN,
  weightsAlone,
  weightsIn,
} from '../support/two-ranks';

async function checkedUnchanged(script: string, kind: string) {
  const command = [...TORCHRUN, script, 'none', kind];
  const outcome = await probed(['check'], command);
  expect(weightsIn(outcome.stderr)).toEqual(await weightsAlone(command));
  return outcome;
}

test.each([
  ['always-communicates', 'could leave the other ranks waiting'],
  ['holds-ddp', 'could leave the other ranks waiting'],
  // Rank 0 has tested it.
  ['one-communicates', 'held'],
  ['one-raises', 'held'],
])('%s: the model trains as it does alone', async (kind, outcome) => {
  const { status, report } = await checkedUnchanged('uneven.py', kind);
  expect([status, report.findings]).toEqual([0, []]);
  expect(experimentsIn(report).future).toContain(outcome);
});

test('layers whose weights FSDP has freed since their call are not run again', async () => {
  const { status, report } = await checkedUnchanged('uneven.py', 'runs-layers');
  expect([status, report.problem, report.findings]).toEqual([0, undefined, []]);
  expect(report.coverage.experiments?.some(({ reason }) => reason?.includes('sharded'))).toBe(true);
});

test("another thread's collectives go on during an experiment", async () => {
  const { report, stderr } = await checkedUnchanged('uneven.py', 'other-thread');
  expect(experimentsIn(report).future).toBe('held');
  expect(stderr).toContain('summed');
});

test('a rank with no probe is not waited for, and is named', async () => {
  const start = '[ "$RANK" = 1 ] && export ATTNSCOPE_CAPTURE=; exec "$0" uneven.py none fsdp';
  const command = [...TORCHRUN, '--no-python', 'sh', '-c', start, PYTHON];
  const { report, stderr } = await probed(['check'], command);
  expect(weightsIn(stderr)).toEqual(await weightsAlone(command));
  expect(experimentsIn(report).future).toContain('another rank could not take part');
  expect(report.coverage).toMatchObject({ ranks: [0], unrecordedRanks: [1] });
  expect(describeClean(report)).toContain('1 rank not recorded');
});

test("an own kernel's fault is named with its rank, and its quantizers are left as they were", async () => {
  const { report } = await checkedUnchanged('own_kernel.py', 'wrong');
  expect(report.findings).toMatchObject([
    {
      code: 'wrong-gradient',
      line: lineWith(SCRIPTS['own_kernel.py'], '# attends'),
      evidence: { rank: 1, tensor: 'dk' },
    },
  ]);
});

test('a kernel that communicates is named as not checked', async () => {
  const { report } = await checkedUnchanged('own_kernel.py', 'communicates');
  expect(report.problem?.message).toContain('a kernel that communicates with other ranks');
});

test('attention on DTensors is compared where a rank has whole heads, and else named', async () => {
  const { report } = await probed(['check'], [...TORCHRUN, 'placements.py']);
  expect([report.problem, report.findings]).toEqual([undefined, []]);
  const lines = SCRIPTS['placements.py'].split('\n');
  expect(report.calls).toHaveLength(14);
  for (const { site, line } of report.calls) {
    const { compared, hasUnreadCalls } = report.coverage.sites[site];
    const outcome = hasUnreadCalls ? 'named' : compared === 'gradients' && 'compared';
    expect(lines[(line ?? 0) - 1]).toContain(`# ${outcome}`);
  }
});

test('a rank that is slow in the last step is waited for', async () => {
  const command = [...TORCHRUN, 'uneven.py', 'none', 'slow'];
  const { status, stderr } = await probed(['check', '--steps', '2'], command);
  expect([status, stderr]).toEqual([0, expect.stringContaining('finished the step')]);
});
