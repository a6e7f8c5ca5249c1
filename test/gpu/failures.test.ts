/** Public failures, on the kernels that really have them. */
import { describe, test } from 'vitest';
import { lineWith, torchScript } from '../support/cli';
import { alarmsOf, checkAs, checkSource, python, script } from './runs';

describe.concurrent('pytorch #125674', () => {
  const run = (args: string[], options: string[] = []) =>
    checkAs(`125674 ${args.join(' ')}`, [...options, script('constant_input.py'), ...args]);

  test.for([['50', '0'], ...['0', '1', '2', '3', '4'].map((seed) => ['4', seed])])(
    'goes NaN on the efficient backend: %s samples, seed %s',
    async (args, { expect }) => {
      const { report } = await run(['cuda', ...args]);
      expect([report.calls[0].backend, report.coverage.stoppedAt]).toEqual([
        'efficient',
        'nonfinite',
      ]);
      expect(report.findings).toMatchObject([
        { code: 'logit-range', severity: 'error', message: expect.stringContaining('NaN') },
      ]);
    },
  );

  test('is predicted for this GPU from a run on the CPU', async ({ expect }) => {
    const { report } = await run(['cpu', '4', '0'], ['--gpu', 'local']);
    expect(report.findings).toMatchObject([
      {
        code: 'logit-range',
        predicted: { backend: 'efficient' },
        message: expect.stringContaining('goes NaN from about step'),
      },
    ]);
  });

  test.for(['norm-first', 'math'])('%s cures it', async (cure, { expect }) => {
    expect(alarmsOf((await run(['cuda', '4', '0', cure])).report)).toEqual([]);
  });
});

const PRELUDE = `
from torch.nn.attention import SDPBackend, sdpa_kernel
def leaves(dtype, *shape): return [torch.randn(shape, dtype=dtype, device="cuda", requires_grad=True) for _ in range(3)]
def learn(out): out.backward(torch.randn_like(out))`;

const emptyRow = (backend: string, dtype: string, fill: string) => `
mask = torch.ones(1, 1, 48, 48, dtype=torch.bool, device="cuda"); mask[..., 3, :] = False
${fill && `mask = torch.zeros_like(mask, dtype=torch.${dtype}).masked_fill(~mask, ${fill})`}
with sdpa_kernel(SDPBackend.${backend}_ATTENTION):
    learn(attend(*leaves(torch.${dtype}, 2, 2, 48, 32), mask))  # here`;

const narrowed = (backend: string) => `
items = [leaves(torch.float16, 2, n, 32) for n in (9, 5, 12, 7)]
q, k, v = (torch.nested.as_nested_tensor(list(each)).narrow(0, 0, 2) for each in zip(*items))
with sdpa_kernel(SDPBackend.${backend}): out = attend(q, k, v)
sum(item.float().cos().sum() for item in out.unbind()).backward()`;

/** A name, what is found, and the script. `# here` marks the line, where only one will do. */
const SCRIPTS: [string, string[], string][] = [
  ['a row filled with -1e9', ['error masked-row'], emptyRow('EFFICIENT', 'float32', '-1e9')],
  [
    "a row filled with bfloat16's least value, which comes out as zeros",
    [],
    emptyRow('EFFICIENT', 'bfloat16', 'torch.finfo(torch.bfloat16).min'),
  ],
  ['a row filled with -1e9, on cuDNN', ['error masked-row'], emptyRow('CUDNN', 'bfloat16', '-1e9')],
  ['a row hidden by booleans', [], emptyRow('EFFICIENT', 'float16', '')],
  ['a row hidden by booleans, on cuDNN', [], emptyRow('CUDNN', 'float16', '')],
  ['a row hidden by -inf, on cuDNN', [], emptyRow('CUDNN', 'float16', '-torch.inf')],
  ['pytorch #136270, on math', ['error no-derivative'], narrowed('MATH')],
  ['pytorch #136270, on flash', ['error no-derivative'], narrowed('FLASH_ATTENTION')],
  [
    "xformers #684's 43-wide bias, which PyTorch pads",
    ['note bias-alignment'],
    `
bias = torch.randn(1, 2, 43, 43, device="cuda", requires_grad=True)
learn(attend(*leaves(torch.float32, 2, 2, 43, 32), bias))`,
  ],
  [
    'float32 where only flash is allowed',
    ['error no-backend'],
    `
with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
    learn(attend(*leaves(torch.float32, 2, 2, 48, 32)))  # here`,
  ],
  [
    'more samples than a grid of flash holds',
    ['error launch-limit'],
    `
with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
    learn(attend(*leaves(torch.float16, 70000, 1, 2, 8)))  # here`,
  ],
  [
    'large scores on flash',
    ['error logit-range'],
    `
q, k, v = leaves(torch.bfloat16, 1, 2, 64, 128)
with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
    learn(attend(q * 4e4, k * 4e4, v))  # here`,
  ],
  [
    'large scores on cuDNN',
    ['error logit-range'],
    `
q, k, v = leaves(torch.bfloat16, 1, 2, 64, 128)
with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
    learn(attend(q * 4e4, k * 4e4, v))  # here`,
  ],
];

test.concurrent.for(SCRIPTS)('%s: %j', async ([name, expected, body], { expect }) => {
  const source = torchScript(PRELUDE + body);
  const { findings, problem } = (await checkSource(`failure ${name}`, source)).report;
  expect([findings.map(({ severity, code }) => `${severity} ${code}`), problem]).toEqual([
    expected,
    undefined,
  ]);
  if (body.includes('# here'))
    for (const { line } of findings) expect(line).toBe(lineWith(source, '# here'));
});

/** pytorch #196678: at this length some cuDNN builds give NaN in dQ for a very low logsumexp. */
test.concurrent.for([
  ['masked-row', 'mask[..., 3, :] = False'],
  ['wrong-gradient', 'with torch.no_grad(): q[..., 0], k[..., 0] = 32, -32'],
])('cuDNN at 192 keys is given %s exactly if it goes NaN', async ([code, change], { expect }) => {
  const source = torchScript(`${PRELUDE}
q, k, v = leaves(torch.bfloat16, 1, 2, 192, 64)
mask = torch.ones(1, 1, 192, 192, dtype=torch.bool, device="cuda")
${change}
with sdpa_kernel(SDPBackend.CUDNN_ATTENTION): learn(attend(q, k, v, mask))
print(bool(q.grad.isfinite().all()))`);
  const [{ report }, isFinite] = await Promise.all([
    checkSource(`failure cudnn ${code}`, source),
    python(['-c', source]),
  ]);
  expect([report.findings.map((each) => each.code), report.problem]).toEqual([
    isFinite.trim() === 'True' ? [] : [code],
    undefined,
  ]);
});

test.concurrent.for([
  ['no delta', 'wrong-gradient'],
  ['strided gradient', 'stride-mismatch'],
])('a Triton kernel with %s: %s', async ([mistake, code], { expect }) => {
  const args = [script('own_kernel.py'), JSON.stringify({ mistake })];
  expect((await checkAs(`triton ${mistake}`, args)).report.findings).toMatchObject([{ code }]);
});
