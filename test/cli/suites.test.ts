/** A test suite passes and fails under a check as it does alone. */
import { spawnSync } from 'node:child_process';
import { test } from 'vitest';
import { formatReport } from '../../extension/text/report';
import { attnscope, lineWith, project, PYTHON, torchScript, WITHOUT_DAWN } from '../support/cli';
import { fromEnvironment } from '../support/files';

const SUITE = torchScript(`
import unittest

def step(x):
    layer = nn.Linear(8, 8)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    q = layer(x)
    attend(q, q, q).sin().sum().backward()
    optimizer.step()
    return layer.weight

class Attention(unittest.TestCase):
    def test_a_passes_nan_on(self):
        self.assertTrue(step(torch.full((1, 2, 8, 8), -1.0).log()).isnan().any())  # planted

    def test_b_trains_for_long(self):
        for _ in range(5):
            self.assertTrue(step(torch.randn(1, 2, 8, 8)).isfinite().all())

    def test_c_fails(self):
        self.assertEqual(step(torch.randn(1, 2, 8, 8)).dim(), 3)
`);
const ENV = { PYTHONPATH: fromEnvironment('ATTNSCOPE_PYTEST') };
const outcomesIn = (output: string) =>
  [...output.matchAll(/(test_[a-c])\w+ .*?(PASSED|FAILED|ERROR|FAIL|ok)\b/g)].map((match) =>
    match.slice(1),
  );

test.concurrent.for([
  [['pytest', '-v', '-W', 'error'], 'test_it.py::Attention::test_a_passes_nan_on'],
  [['unittest', '-v'], 'test_it.Attention.test_a_passes_nan_on'],
] as const)('under %s, and a finding names its test', async ([runner, name], { expect }) => {
  const cwd = project({ 'test_it.py': SUITE });
  const args = ['check', '--json', '--steps', '2', '--', PYTHON, '-m', ...runner];
  const { status, report, stderr } = await attnscope(args, cwd, { ...ENV, ...WITHOUT_DAWN });
  const alone = spawnSync(PYTHON, ['-m', ...runner], { cwd, env: { ...process.env, ...ENV } });
  expect(outcomesIn(stderr)).toEqual(outcomesIn(alone.output.join('')));
  expect(outcomesIn(stderr).map(([, outcome]) => outcome.startsWith('FAIL'))).toEqual([
    false,
    false,
    true,
  ]);
  expect([status, report.coverage.tests, report.coverage.steps]).toEqual([1, 3, 7]);
  expect(report.findings).toMatchObject([
    { code: 'nonfinite-input', line: lineWith(SUITE, '# planted'), evidence: { test: name } },
  ]);
  expect(formatReport(report, '.').split('Watched')[0]).toContain(name);
  expect(report.problem?.message).toContain('test_c_fails');
});
