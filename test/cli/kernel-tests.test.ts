/** `attnscope test`, on kernels in PyTorch and in Triton's interpreter. */
import { execFile } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { deleteStored } from '../../extension/engine/store/pruning';
import type { Finding } from '../../extension/protocol/report';
import { FLASH, mistakesIn, plant, PLANTED } from '../kernel-tests/planted';
import { attnscope, lineWith, project, PYTHON, QUICK_PYTHON } from '../support/cli';
import { tested } from '../support/engine';
import { caseFile, fromEnvironment, ROOT } from '../support/files';

const kernels = (name: string) => join(ROOT, 'test', 'kernel-tests', 'kernels', name);
const TRITON = { PYTHONPATH: fromEnvironment('ATTNSCOPE_TRITON') };
const SDPA = 'import torch\nattend = torch.nn.functional.scaled_dot_product_attention\n';

function pytest(cwd: string): Promise<string> {
  const PYTHONPATH = [fromEnvironment('ATTNSCOPE_PYTEST'), TRITON.PYTHONPATH].join(delimiter);
  const options = { cwd, env: { ...process.env, PYTHONPATH, PYTHONDONTWRITEBYTECODE: '1' } };
  return new Promise((resolve) =>
    execFile(PYTHON, ['-m', 'pytest', '-q'], options, (_, text) => resolve(text)),
  );
}

async function save(
  { engine, source }: Awaited<ReturnType<typeof tested>>,
  findings: Finding[],
  out: string,
) {
  await engine.request('saveTest', { sweep: (source as { sweep: string }).sweep, findings, out });
}

const testedSource = (source: string | Buffer, name: string, options = {}) =>
  tested(join(project({ 'kernel.py': source }), 'kernel.py'), name, options);

describe('right kernels', () => {
  const FOUND = {
    flash_backend: ['Causal if is_causal is set, from the top-left', 'True shows a key'],
    like_flash_attn: [
      'Axes (batch, sequence, head, dim)',
      'bottom-right',
      'w keys before a query and w after',
    ],
    unscaled_with_bias: [
      'Scale 1.',
      'key_padding_mask is (batch, key), and True hides a key',
      'bias is (batch, head',
    ],
    MergedHeads: ['head × dim', 'w - 1 keys before', 'Scores are capped at 20'],
    packed: ['Axes (sequence, head, dim)', 'packed by cu_seqlens_q'],
  };

  test('are described and clean, and pass the tests that would be saved for their inputs', async () => {
    const folder = project();
    let saved = 0;
    for (const [name, found] of Object.entries(FOUND)) {
      const swept = await tested(kernels('right.py'), name, { inputs: 40 });
      expect([name, swept.status, swept.report.findings]).toEqual([name, 0, []]);
      for (const part of found) expect(swept.report.kernel!.found.join('. ') + '.').toContain(part);
      const passed = swept.overview
        .sweep!.inputs.filter(({ state }) => state === 'passed')
        .slice(-12);
      const findings = passed.map(({ input }) => ({
        code: 'wrong-output',
        title: name,
        evidence: { smallest: input },
      }));
      await save(swept, findings as Finding[], join(folder, `test_${name}.py`));
      saved += findings.length;
    }
    expect(await pytest(folder)).toMatch(new RegExp(`^${saved} passed`, 'm'));
    expect(saved).toBe(60);
  });

  test('a refusal is no failure, and gets a rule', async () => {
    const { report } = await testedSource(caseFile('healthy-tiled-kernel/fixed.py'), 'Flash');
    expect(report).toMatchObject({ verdict: 'clean', coverage: { failed: 0 } });
    expect(report.kernel!.refusals.map(({ when }) => when)).toContain(
      'the head and value dimensions differ',
    );
    expect(report.coverage.refused).toBeLessThan(report.coverage.passed!);
  });

  test('a Triton kernel is clean in each autotune configuration', async () => {
    const { report } = await tested(kernels('flash.py'), 'FlashAttention', {
      env: TRITON,
      inputs: 20,
    });
    expect(report).toMatchObject({ verdict: 'clean', kernel: { isInterpreted: true } });
    expect(report.kernel!.covered).toContain('Autotune configuration: 2 of 2');
    expect(report.kernel!.covered.join()).not.toContain('bfloat16');
  });
});

test('a single query may see every key, and a dropout of None is left alone', async () => {
  const decoder = `def decoder(q, k, v, dropout=None):
    out = attend(q, k, v, is_causal=q.size(2) > 1)
    return out if dropout is None else dropout(out)`;
  const { report } = await testedSource(SDPA + decoder, 'decoder', { inputs: 1 });
  expect(report.kernel!.found).toContain('A single query is the last position, as in decoding');
});

test('all that a sweep leaves can be deleted', async () => {
  const { source } = await testedSource(
    `${SDPA}def plain(q, k, v): return attend(q, k, v)`,
    'plain',
    { inputs: 1 },
  );
  const { sweep } = source as { sweep: string };
  expect([deleteStored(sweep), existsSync(sweep)]).toEqual([undefined, false]);
});

describe('faulty kernels', () => {
  test('a mask that is read from the wrong tile is still known by its shape', async () => {
    const source = `def faulty(q, k, v, mask=None):
    rows = torch.arange(q.size(2)) % 32
    return attend(q, k, v, None if mask is None else mask[..., rows % mask.size(-2), :])`;
    const { report } = await testedSource(SDPA + source, 'faulty', { inputs: 1 });
    expect(report.kernel!.found.join()).toContain('mask is (batch, head, query, key)');
  });

  test('a window that is dropped when it is causal', async () => {
    const source = `# attnscope: kernel[skip=layouts|backward|unequal_lengths]
def faulty(q, k, v, causal=False, window=None):
    far = (torch.arange(q.size(2))[:, None] - torch.arange(k.size(2))).abs() > (window or 999)
    return attend(q, k, v, None if causal else ~far, is_causal=causal)`;
    const run = (options = {}) => testedSource(SDPA + source, 'faulty', { inputs: 1, ...options });
    const { base } = (await run()).overview.sweep!;
    const { report } = await run({ first: [{ ...base, causal: true, window: 7 }] });
    expect(report.findings).toMatchObject([
      { evidence: { when: 'it is causal and the window hides a key' } },
    ]);
  });

  test.for([
    ['fused-bidirectional', 'attention', 'wrong-gradient', /^it is not causal/],
    ['two-branch-kernel', 'Attend', 'stride-mismatch', /^grad_output is not contiguous/],
    [
      'varlen-kernel',
      'VarlenAttention',
      'nested-offsets',
      /^the buffer has rows after the last offset/,
    ],
  ] as const)('%s', async ([name, kernel, code, when]) => {
    const { report } = await testedSource(caseFile(`${name}/bug.py`), kernel);
    expect(report.findings).toMatchObject([
      { code, evidence: { when, tensors: ['dq', 'dk', 'dv'] } },
    ]);
  });

  const FAULTY = readFileSync(kernels('faulty.py'), 'utf8');
  test.for([
    ['overwrites', 'inplace-modified', 'overwritten', /^the key length is above 32$/],
    ['crashes', 'kernel-crash', 'crash', /^the query length is not a multiple of 16$/],
    [
      'Unwritten',
      'wrong-gradient',
      'unwritten',
      /^the key length is not a multiple of 16, in the last tile only$/,
    ],
    ['ViewsItsGradient', 'stride-mismatch', 'raised', /^grad_output is not contiguous/],
    [
      'reads_past_the_end',
      'wrong-output',
      'out-of-bounds',
      /^the key length is not a multiple of 16$/,
    ],
    ['varies', 'wrong-output', 'varies', /^the number of heads is above 1$/],
  ] as const)('%s', async ([name, code, cause, when]) => {
    const { report } = await tested(kernels('faulty.py'), name, { inputs: 30 });
    const line = lineWith(FAULTY, `# ${name}`) || lineWith(FAULTY, `def ${name}(`);
    expect(report.findings).toMatchObject([{ code, line, evidence: { cause, when } }]);
  });

  test('two faults are two findings, and the same seed gives the same sweep', async () => {
    const run = (options = {}) =>
      tested(kernels('faulty.py'), 'two_faults', { inputs: 130, ...options });
    const [{ report, overview }, again] = [await run(), await run({ inputs: 40 })];
    expect(report.findings.map(({ evidence }) => evidence.when)).toEqual([
      expect.stringMatching(/^the head dimension is above 64/),
      'it is causal and the batch size is above 1',
    ]);
    const inputsOf = ({ sweep }: typeof overview) => sweep!.inputs.map(({ input }) => input);
    expect(inputsOf(again.overview)).toEqual(
      inputsOf(overview).slice(0, inputsOf(again.overview).length),
    );

    const { smallest } = report.findings[1].evidence;
    const [first] = (await run({ inputs: 1, first: [smallest] })).overview.sweep!.inputs;
    expect([first.state, smallest]).toMatchObject(['failed', first.input]);
  });

  test("a Triton kernel's missing mask is on its line, and its saved test passes once it is fixed", async () => {
    const planted = PLANTED['the store of dV has no mask for its rows'];
    const folder = project({ 'flash.py': plant(planted).source });
    const swept = await tested(join(folder, 'flash.py'), 'FlashAttention', {
      env: TRITON,
      inputs: 20,
    });
    expect(mistakesIn(swept.report.findings, planted)).toEqual([]);
    await save(swept, swept.report.findings, join(folder, 'test_flash.py'));
    expect(await pytest(folder)).toMatch(/operation='store', pointer='DV'[^]*^1 failed/m);
    writeFileSync(join(folder, 'flash.py'), FLASH);
    expect(await pytest(folder)).toMatch(/^1 passed/m);
  });

  test("a fault in one of a Triton kernel's configurations", async () => {
    const planted = PLANTED['the causal loop ends by the width of a key tile'];
    const { report } = await testedSource(plant(planted).source, 'FlashAttention', {
      env: TRITON,
      inputs: 30,
    });
    expect(mistakesIn(report.findings, planted)).toEqual([]);
  });
});

describe('the command', () => {
  const run = (cwd: string, ...args: string[]) =>
    attnscope(['test', '--python', QUICK_PYTHON, ...args], cwd);

  test('tests a kernel in a script that trains, and saves a test that passes after the fix', async () => {
    const cwd = project({ 'vit.py': caseFile('blocked-vit/bug.py') });
    const { status, report, stderr } = await run(
      cwd,
      '--json',
      '--seconds=3600',
      '--inputs=30',
      '--save=test_vit.py',
      'vit.py:BlockAttn',
    );
    expect([status, report.findings]).toMatchObject([
      1,
      [
        {
          code: 'wrong-output',
          line: 15,
          evidence: {
            when: 'the key length is not a multiple of 32',
            smallest: { batch: 1, keys: 1 },
          },
        },
      ],
    ]);
    expect(stderr).not.toContain('loss');
    expect(await pytest(cwd)).toMatch(/out is off by[^]*^1 failed/m);
    writeFileSync(join(cwd, 'vit.py'), caseFile('blocked-vit/fixed.py'));
    expect(await pytest(cwd)).toMatch(/^1 passed/m);
  });

  test("Ctrl+C ends a kernel that hangs, reports what there is, and leaves the user's files", async () => {
    const kernel = `import sys, time
calls = []
def slow(q, k, v):
    open("log.txt", "w").write("new")
    calls.append(q.size(0))
    if max(calls) > 1:
        print("waiting", file=sys.stderr)
        time.sleep(600)
    return attend(q, k, v)`;
    const cwd = project({ 'kernel.py': SDPA + kernel, 'log.txt': 'old' });
    const running = attnscope(['test', '--python', PYTHON, 'kernel.py:slow'], cwd);
    running.child.stderr!.on(
      'data',
      (text) => String(text).includes('waiting') && running.child.kill('SIGINT'),
    );
    const { stdout } = await running;
    expect(stdout).toMatch(/^No fault found in slow on \d inputs; it was stopped early; too few/);
    expect(readFileSync(join(cwd, 'log.txt'), 'utf8')).toBe('old');
  });

  test.for([
    [['kernel.py'], 'names no kernel'],
    [['missing.py:f'], 'There is no file at'],
    [['kernel.py:f()'], 'is not a Python name'],
    [['--save', 'kernel.py', 'kernel.py:attend'], 'Name a new file'],
  ] as const)('refuses %s', async ([args, message]) => {
    const cwd = project({ 'kernel.py': SDPA });
    const { status, stdout } = await run(cwd, ...args);
    expect([status, stdout, existsSync(join(cwd, 'kernel.py'))]).toEqual([
      2,
      expect.stringContaining(message),
      true,
    ]);
  });
});

describe('what cannot be found out', () => {
  const NEEDY = 'def needy(q, k, v, block):\n    return attend(q, k, v) * (block // block)\n';

  test('a kernel that cannot be called gets a wrapper to write', async () => {
    const { problem } = (await testedSource(SDPA + NEEDY, 'needy')).report;
    expect(problem).toMatchObject({ code: 'not-callable', line: 4 });
    expect(problem!.nextStep).toMatch(
      /kernel\[block=\.\.\.\][^]*def attend\(q, k, v\):\n +return needy\(q, k, v, block=\.\.\.\)/,
    );
  });

  test('a comment gives a value and states the mask, also in a file with a BOM and CRLF', async () => {
    const source = `\ufeff${SDPA}# attnscope: kernel[block=32, causal=True]\n${NEEDY}`.replaceAll(
      '\n',
      '\r\n',
    );
    const { findings } = (await testedSource(source, 'needy', { inputs: 1 })).report;
    expect(findings).toMatchObject([{ code: 'wrong-output', line: 4 }]);
    expect(findings[0].evidence.smallest!.code).toContain('needy(q, k, v, block=32)');
  });

  test('another kind of attention is not accused', async () => {
    const linear =
      'def linear(q, k, v):\n    w = (q.sigmoid() @ k.sigmoid().mT)\n    return w / w.sum(-1, keepdim=True) @ v';
    const { status, report } = await testedSource(linear, 'linear');
    expect([status, report.problem?.code]).toEqual([2, 'not-attention']);
  });
});
