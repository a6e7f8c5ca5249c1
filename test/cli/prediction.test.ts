import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'vitest';
import { attnscope, lineWith, project, QUICK_PYTHON, torchScript } from '../support/cli';
import { checked, reported } from '../support/engine';
import { caseFile } from '../support/files';

const CONSTANT_INPUT = readFileSync(join(import.meta.dirname, 'scripts', 'constant_input.py'));
const onA100 = (...args: string[]) => checked(CONSTANT_INPUT, { gpu: 'a100', args });

test.concurrent(
  'pytorch #125674 is clean on a CPU, and predicted to go NaN on an A100',
  async ({ expect }) => {
    const { status, report } = await onA100('--steps', '30');
    expect([status, report.coverage.stoppedAt, report.calls[0].backend]).toEqual([
      1,
      'end',
      'math',
    ]);
    expect(report.findings).toMatchObject([
      {
        code: 'logit-range',
        severity: 'warning',
        predicted: { backend: 'efficient', gpu: 'A100' },
      },
    ]);
    const [{ message, evidence }] = report.findings;
    expect(message).toContain(
      `predicted, not run: on A100 the efficient backend goes NaN from about step ${evidence.step}`,
    );
    // The step depends on the BLAS, but not the size of score at which a rebuilt weight overflows.
    const score = evidence.figures.find(
      ({ label }) => label === `largest score at step ${evidence.step}`,
    );
    expect(Math.log2(Number(score!.value))).toBeGreaterThanOrEqual(30);
    expect(Math.log2(Number(score!.value))).toBeLessThan(33);
    expect(evidence.figures.map(({ basis }) => basis)).toContain('predicted');

    const onCpu = await reported(report.capture!);
    expect([onCpu.status, onCpu.report.coverage.sites[0].compared]).toEqual([0, 'gradients']);
  },
);

test.concurrent('before its scores are that large, it is only wrong', async ({ expect }) => {
  const { report } = await onA100('--steps', '1');
  expect(report.findings[0].message).toMatch(
    /gives wrong gradients\. .* goes NaN from scores of about 1\.5e9/,
  );
  const again = await reported(report.capture!, 'NVIDIA A100');
  expect(again.report.findings).toEqual(report.findings);
});

test.concurrent.for([
  ['--norm-first', 'efficient'],
  ['--math', 'math'],
])('%s cures it', async ([option, backend], { expect }) => {
  const { status, report } = await onA100(option);
  expect([status, report.coverage.sites[0].predictedFor]).toEqual([0, [backend]]);
});

test.concurrent('a repaired run with moderate scores is not warned', async ({ expect }) => {
  const { status, report } = await checked(caseFile('logit-growth/fixed.py'), { gpu: 'h100' });
  expect([status, report.coverage.sites[0].predictedFor]).toEqual([0, ['efficient']]);
});

const FILLED = `
q, k, v = (torch.randn(2, 4, 20, 32, requires_grad=True) for _ in range(3))
mask = torch.zeros(20, 20); mask[3] = -1e9
out = attend(q, k, v, mask, dropout_p=0.1)`;

test.concurrent.for<[string, string, string]>([
  ['masked-row', 'efficient', `${FILLED}  # here\nout.cos().sum().backward()`],
  [
    'half-overflow',
    'flash',
    `
q, k = ((torch.randn(1, 1, 2, 64) / 100).half().requires_grad_() for _ in range(2))
v = torch.tensor([[30.0], [-30.0]]).expand(1, 1, 2, 64).half()
attend(q, k, v, dropout_p=1e-9).backward(torch.full((1, 1, 2, 64), 3000.0).half())  # here`,
  ],
])(
  '%s is predicted for the %s backend, where math is sound',
  async ([code, backend, body], { expect }) => {
    const script = torchScript(body);
    const { report } = await checked(script, { gpu: 'sm_86' });
    expect(report.findings).toMatchObject([
      { code, line: lineWith(script, '# here'), predicted: { backend } },
    ]);
  },
);

test.concurrent.for([
  [
    'no gradient reaches the masked row',
    '\nout[:, :, 4:].cos().sum().backward()',
    'a100',
    /Predicted for A100/,
  ],
  [
    'a comment silences it',
    '  # attnscope: ignore[masked-row]\nout.sum().backward()',
    'a100',
    /silenced/,
  ],
] as const)('there is no warning where %s', async ([, rest, gpu, note], { expect }) => {
  const { status, report } = await checked(torchScript(FILLED + rest), { gpu });
  expect([status, report.coverage.notes.join(' ')]).toEqual([0, expect.stringMatching(note)]);
});

test.concurrent(
  'a prediction that cannot be made is said beside the verdict',
  async ({ expect }) => {
    const folder = project({ 'train.py': torchScript(`${FILLED}\nout.sum().backward()`) });
    const { stdout } = await attnscope(
      ['check', '--python', QUICK_PYTHON, '--gpu', 'mi250x', 'train.py'],
      folder,
    );
    expect(stdout).toMatch(
      /No fault found in 1 step; the prediction could not be made[^]*MI250X are not modelled/,
    );
  },
);
