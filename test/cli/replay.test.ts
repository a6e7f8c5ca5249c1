import {
  copyFileSync,
  existsSync,
  readFileSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { beforeAll, test } from 'vitest';
import { attnscope, project } from '../support/cli';
import { replayed } from '../support/engine';
import { withSafetensors, writeTensorFiles } from '../support/tensor-files';

const folder = project();
const replay = (name: string, ...options: string[]) =>
  attnscope(['replay', `${name}.safetensors`, '--json', ...options], folder);

beforeAll(() => {
  writeTensorFiles(folder);
  const whole = join(folder, 'plain.safetensors');
  for (const [name, size] of [
    ['cut', statSync(whole).size - 10],
    ['cut-early', 40],
  ] as const) {
    copyFileSync(whole, join(folder, `${name}.safetensors`));
    truncateSync(join(folder, `${name}.safetensors`), size);
  }
  writeFileSync(join(folder, 'pickle.safetensors'), 'PK\x03\x04 what torch.save writes');
});

const COMPARE = `
import json, sys
from numpy.linalg import norm
from safetensors.numpy import load_file
saved, expected = (load_file(sys.argv[1] + end) for end in (".saved", ".expected"))
assert all(t.dtype == "float32" and t.shape == expected[n].shape for n, t in saved.items())
print(json.dumps({n: float(norm(t - expected[n]) / norm(expected[n])) for n, t in saved.items()}))`;

test.concurrent.for([
  ['plain', ''],
  ['grouped', '--causal --scale 0.3'],
  ['padded', ''],
  ['biased', '--mask-gradient'],
  ['row-bias', '--mask-gradient'],
  ['cached', '--causal --corner bottom-right'],
  ['everything', '--window 20,2 --soft-cap 3 --block-size 16 --dropout 0.25'],
])("%s %s saves PyTorch's float64 results", async ([name, options], { expect }) => {
  const { status, report } = await replay(
    name,
    ...options.split(' ').filter(Boolean),
    '--save',
    `${name}.saved`,
  );
  expect(status).toBe(0);
  expect(report).toMatchObject({
    version: 1,
    findings: [],
    engine: { kind: 'dawn' },
    coverage: { notes: [] },
  });
  expect(report.replayMs).toBeGreaterThan(0);
  const errors: Record<string, number> = JSON.parse(withSafetensors(['-c', COMPARE, name], folder));
  const names = ['dk', ...(options === '--mask-gradient' ? ['dmask'] : []), 'dq', 'dv', 'out'];
  expect(Object.keys(errors).sort()).toEqual(names);
  expect(Math.max(...Object.values(errors))).toBeLessThan(1e-6);
});

test.concurrent.for<[string, RegExp]>([
  [
    'cut',
    /truncated: "v", float32 of shape \[2, 4, 53, 24\], should have 40704 bytes, but has 40694/,
  ],
  ['cut-early', /cut short in its header/],
  ['pickle', /does not start as a safetensors file/],
  ['absent', /no such file/],
  ['no-grad', /no tensor "grad_out", which should be .* It holds "dout", "k", "q" and "v"/],
  ['three-axes', /"q" has the shape \[4, 37, 24\], but should have the four axes/],
  [
    'narrow-k',
    /"k" has the shape \[2, 4, 53, 16\], but should be \[2, 4 or a divisor of it, any, 24\]/,
  ],
  ['three-heads', /"k" has the shape \[2, 3, 53, 24\]/],
  ['short-v', /"v" has the shape \[2, 4, 50, 24\], but should be \[2, 4, 53, any\]/],
  [
    'turned-grad',
    /"grad_out" has the shape \[2, 37, 4, 24\], but should be the output's, \[2, 4, 37, 24\]/,
  ],
  ['half-v', /"v" is float16, but should be float32/],
  ['integer-mask', /"mask" has the dtype I64, but should be bool, float64/],
  ['turned-mask', /"mask" has the shape \[53, 37\], but should broadcast to \[2, 4, 37, 53\]/],
  ['empty', /"k", float32 of shape \[2, 4, 0, 24\], is empty/],
  ['overrun', /"cu_seqlens_q" has 38 at index 1, .* before 37/],
  ['everything', /"keep" .* should come with the probability/],
])('%s is refused, and nothing is saved', async ([name, message], { expect }) => {
  const { status, report } = await replayed({
    file: join(folder, `${name}.safetensors`),
    save: join(folder, `${name}.refused`),
  });
  expect([status, report.problem]).toMatchObject([
    2,
    { code: 'bad-tensors', message: expect.stringMatching(message) },
  ]);
  expect(existsSync(join(folder, `${name}.refused`))).toBe(false);
});

test.concurrent.for([
  ['--save', './nan.safetensors'],
  ['--save', 'no/such/folder'],
  ['--scale', 'big'],
  ['--window', '8'],
  ['--dropout', '1'],
  ['--gpu', 'a101'],
  ['--mask-gradient'],
])('%s %s is bad usage, and the file is left alone', async (options, { expect }) => {
  const before = readFileSync(join(folder, 'nan.safetensors'));
  const { status, report } = await replay('nan', ...options);
  expect([status, report.problem?.code]).toEqual([2, 'usage']);
  expect(readFileSync(join(folder, 'nan.safetensors')).equals(before)).toBe(true);
});

test.concurrent('a NaN in the file is a finding, with its place', async ({ expect }) => {
  const { status, report } = await replay('nan');
  expect([status, report.findings]).toMatchObject([
    1,
    [{ code: 'nonfinite-input', evidence: { tensor: 'k', sample: 1, head: 2, row: 30 } }],
  ]);
});

test.concurrent('in words, it says what was replayed and what was not used', async ({ expect }) => {
  const { stdout } = await attnscope(['replay', 'misnamed-mask.safetensors', '--causal'], folder);
  expect(stdout).toMatch(
    /float32 q \[2, 4, 37, 24\].*causal[^]*did not use "attn_mask"[^]*Engine: Dawn/,
  );
});

test.concurrent.for<[string, string[]]>([
  ['math', []],
  ['efficient', ['logit-range']],
])('huge scores under --backend %s give %j', async ([backend, codes], { expect }) => {
  const { report } = await replay('huge-scores', '--backend', backend);
  expect(report.findings.map(({ code }) => code)).toEqual(codes);
});

test.concurrent.for([
  ['overflowing-scores', 'logit-range', 'q'],
  ['overflowing-half', 'half-overflow', 'dq'],
])('%s, which no kernel could hold, are one %s error', async ([name, code, tensor], { expect }) => {
  const { status, report } = await replay(name, '--gpu', 'a100');
  expect([status, report.findings]).toMatchObject([
    1,
    [{ code, severity: 'error', evidence: { tensor } }],
  ]);
});

test.concurrent('a backend that would refuse the call says so', async ({ expect }) => {
  const { status, report } = await replay('padded', '--backend', 'flash', '--scale=-2');
  expect([status, report.coverage.notes.at(-1)]).toEqual([
    0,
    expect.stringContaining('would refuse'),
  ]);
});
