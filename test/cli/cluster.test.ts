/** The probe, installed from its wheel on a machine with no editor, and its capture on one with no Python. */
import { execFile, execFileSync } from 'node:child_process';
import { cpSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { version } from '../../package.json';
import { attnscope, lineWith, project, PYTHON, torchScript, WITHOUT_DAWN } from '../support/cli';
import { ROOT } from '../support/files';

let installed: string;

beforeAll(() => {
  const pip = (...args: string[]) => execFileSync(PYTHON, ['-m', 'pip', '--quiet', ...args]);
  const wheels = project();
  installed = project();
  pip('wheel', '--no-deps', '--wheel-dir', wheels, join(ROOT, 'dist', 'probe'));
  const wheel = join(wheels, `attnscope-${version}-py3-none-any.whl`);
  pip(
    'install',
    '--no-deps',
    '--no-index',
    '--root-user-action=ignore',
    '--target',
    installed,
    wheel,
  );
});

function python(args: string[], cwd: string) {
  const PYTHONPATH = [installed, process.env.PYTHONPATH].filter(Boolean).join(delimiter);
  const env = { ...process.env, PYTHONPATH, OMP_NUM_THREADS: '1', PET_LOCAL_ADDR: '127.0.0.1' };
  return new Promise<{ status: number | null; stdout: string; stderr: string }>((resolve) => {
    const child = execFile(PYTHON, args, { cwd, env }, (_, stdout, stderr) =>
      resolve({ status: child.exitCode, stdout, stderr }),
    );
  });
}

function onlyCapture(cwd: string): string {
  const names = readdirSync(join(cwd, 'attnscope-captures'));
  expect(names).toHaveLength(1);
  return join(cwd, 'attnscope-captures', names[0]);
}

const TRAINING = torchScript(`
layer = nn.Linear(32, 96)
optimizer = torch.optim.SGD(layer.parameters(), 1e-3)
def train(gain):
    optimizer.zero_grad()
    q, k, v = layer(gain * torch.randn(2, 1, 12, 32)).chunk(3, -1)
    attend(q, k, v).sin().mean().backward()  # here
    optimizer.step()
`);

test('the wheel needs torch alone, and has the version and licence of the extension', () => {
  const metadata = readFileSync(join(installed, `attnscope-${version}.dist-info`, 'METADATA'));
  expect(String(metadata).match(/^Requires-Dist: .*/gm)).toEqual(['Requires-Dist: torch>=2.5']);
  expect(String(metadata)).toContain('License-File: LICENSE');
});

test.concurrent(
  'a capture from elsewhere opens, with its line found in a file that has moved',
  async () => {
    const script = `${TRAINING}import sys\nfor step in range(20):\n    train(1e5 if step == int(sys.argv[2]) else 1)\n`;
    const cluster = project({ 'job/src/train.py': script });
    const ran = await python(['-m', 'attnscope', 'job/src/train.py', '--steps', '8'], cluster);
    expect([ran.status, ran.stderr]).toEqual([1, expect.stringContaining('NaN or Inf at step 8')]);
    expect(readFileSync(join(onlyCapture(cluster), '.gitignore'), 'utf8')).toBe('*\n');

    const edited = `\uFEFF# two more\r\n# lines\r\n${script.replaceAll('\n', '\r\n')}`;
    const laptop = project({ 'src/train.py': edited, 'train.py': 'print("another file")' });
    cpSync(onlyCapture(cluster), join(laptop, 'from the cluster'), { recursive: true });
    rmSync(cluster, { recursive: true });
    const { report } = await attnscope(['report', '--json', 'from the cluster'], laptop);
    expect([report.problem, report.findings]).toMatchObject([
      undefined,
      [
        {
          code: 'logit-range',
          file: join(laptop, 'src', 'train.py'),
          line: lineWith(edited, '# here'),
        },
      ],
    ]);
  },
);

test.concurrent('the ranks of `torchrun -m attnscope` share one capture', async () => {
  const cwd = project({ 'train.py': readFileSync(join(import.meta.dirname, 'scripts', 'ddp.py')) });
  const torchrun = ['-m', 'torch.distributed.run', '--standalone', '--nproc-per-node=2'];
  const { status } = await python([...torchrun, '-m', 'attnscope', 'train.py', 'scores', '7'], cwd);
  const { report } = await attnscope(['report', '--json', onlyCapture(cwd)], cwd);
  expect([status, report.findings]).toMatchObject([1, [{ evidence: { rank: 1, step: 7 } }]]);
});

test.concurrent(
  'a block can be watched again and again, and leaves PyTorch as it was',
  async () => {
    const script = `${TRAINING.replace('attend(q', 'F.scaled_dot_product_attention(q')}
import attnscope
with attnscope.watch("first", steps=6):
    while True:
        train(1)
train(1)
try:
    with attnscope.watch("second"):
        for step in range(20):
            train(1e5 if step == 8 else 1)
except FloatingPointError:
    print("healthy weights:", bool(layer.weight.isfinite().all()))
train(1)
print(torch.is_anomaly_enabled(), torch.overrides._get_current_function_mode_stack())
`;
    const cwd = project({ 'train.py': script });
    expect((await python(['train.py'], cwd)).stdout).toBe('healthy weights: True\nFalse []\n');
    const [first, second] = await Promise.all(
      ['first', 'second'].map((name) => attnscope(['report', '--json', name], cwd, WITHOUT_DAWN)),
    );
    expect([first.status, first.report.calls]).toMatchObject([0, [{ count: 6 }]]);
    expect(second.report.findings).toMatchObject([{ code: 'logit-range', evidence: { step: 8 } }]);
  },
);

test.concurrent(
  'on a full disk the training goes on, and the capture opens and says so',
  async () => {
    const script = `${TRAINING}
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
train(1)
resource.setrlimit(resource.RLIMIT_FSIZE, (7000, 7000))
for step in range(50):
    train(1 + step)
print("finished")
`;
    const cwd = project({ 'train.py': script });
    const ran = await python(['-m', 'attnscope', '--check', '--out', 'full', 'train.py'], cwd);
    expect([ran.status, ran.stdout]).toEqual([0, 'finished\n']);
    expect(ran.stderr).toContain('recording has stopped');
    const { status, report } = await attnscope(['report', '--json', 'full'], cwd, WITHOUT_DAWN);
    expect([status, report.problem?.message, report.coverage.sites]).toMatchObject([
      2,
      expect.stringMatching(/^Recording stopped at step \d+: File too large/),
      [{ compared: 'gradients' }],
    ]);
  },
);

test.concurrent.each([
  [['missing.py'], 'no script at missing.py'],
  [['--steps', '0', 'train.py'], 'above 0'],
  [['--out', '.', 'train.py'], 'not empty'],
  [['--', 'no-such-launcher'], 'was not found'],
  [[], 'name a script'],
])('python -m attnscope %j is refused', async (args, message) => {
  const { status, stderr } = await python(
    ['-m', 'attnscope', ...args],
    project({ 'train.py': '' }),
  );
  expect([status, stderr]).toEqual([2, expect.stringContaining(message)]);
});
