/** `attnscope tiles`, and `check --gpu` on a flex script that cannot train on the CPU. */
import { chmodSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { attnscope, check, lineWith, project, torchScript } from '../support/cli';

async function tiles(args: string, env: NodeJS.ProcessEnv = {}) {
  const { status, stdout } = await attnscope(
    ['tiles', '--json', ...args.split(' ')],
    project(),
    env,
  );
  return { status, ...JSON.parse(stdout) };
}
const BACKWARD = '--direction backward --dtype bf16 --head-dim 128';

describe.concurrent('tiles', () => {
  test('torchtune 2113 is no-kernel-config, though its tiles fit', async () => {
    expect(await tiles(`--gpu a100 ${BACKWARD} --torch 2.6.0`)).toMatchObject({
      status: 1,
      fits: true,
      limitBytes: 166_912,
      alternatives: [],
      findings: [
        { code: 'no-kernel-config', fix: { summary: expect.stringMatching(/max-autotune.*2\.7/) } },
      ],
    });
  });

  test('the same default overflows an RTX 4090, and the advice cures it', async () => {
    const asked = `--gpu rtx4090 ${BACKWARD} --torch 2.5.1`;
    const report = await tiles(asked);
    expect(report).toMatchObject({
      status: 1,
      fits: false,
      sharedBytes: 131_074,
      limitBytes: 101_376,
      basis: 'recorded',
      findings: [{ code: 'shared-memory', severity: 'warning', fix: { verified: false } }],
    });
    const options = Object.entries(report.alternatives[0].options).map(
      ([key, value]) => `--option ${key}=${value}`,
    );
    expect(await tiles(`${asked} ${options.join(' ')}`)).toMatchObject({
      status: 0,
      fits: true,
      findings: [],
    });
  });

  test('a limit inside the range is borderline', async () => {
    const asked = `--gpu a100 ${BACKWARD} --torch 2.10 --bias i64`;
    const { range } = await tiles(asked);
    expect(await tiles(`${asked} --limit sharedPerBlock=${range[0]}`)).toMatchObject({
      status: 0,
      fits: null,
      basis: 'model',
      findings: [{ severity: 'note', message: expect.stringContaining('borderline') }],
    });
  });

  test('a backward that fits says so if its forward does not', async () => {
    expect(await tiles('--gpu a100 --head-dim 192 --torch 2.10')).toMatchObject({
      fits: true,
      summary: 'fits, but forward does not fit',
      otherDirection: expect.stringMatching(/forward does not fit.* 172,032 /),
    });
  });

  test('a newer release uses the nearest, and says so', async () => {
    const { release, notes } = await tiles(`--gpu H100 ${BACKWARD} --torch 3.0.0+cu140`);
    expect(notes).toContainEqual(
      expect.stringMatching(new RegExp(`3.0.0.* newer .* ${release.torch}`)),
    );
  });

  test.each([
    [`--gpu a1000 ${BACKWARD}`, /unknown GPU.* a100, .*mi300x/],
    [`--gpu a100 ${BACKWARD} --option BLOCK_M1=48`, /BLOCK_M1=48 must be a power of two/],
    [`--gpu a100 ${BACKWARD} --option BLOCK_M1=64 --option BLOCK_N1=32`, /multiple/],
    [`--gpu a100 ${BACKWARD} --option BLOCK_M1`, /a name and a value/],
    [`--gpu a100 ${BACKWARD} --limit shared=1`, /sharedPerBlock/],
    [`--gpu a100 ${BACKWARD} --torch newest`, /2\.6\.0/],
    ['--gpu a100 --head-dim 1e9', /1 to 4096/],
    [`--gpu a100 ${BACKWARD} --option num_stages=1000000`, /ends at 16 stages/],
    [`--gpu h100 ${BACKWARD} --option USE_TMA=True`, /USE_TMA .*not modelled/],
    [`--gpu l4 ${BACKWARD} --option BLOCK_M=48`, /BLOCK_M=48 must be a power of two/],
    ['--gpu a100', /--head-dim/],
  ])('%s is refused', async (args, why) => {
    const { status, problem } = await tiles(args);
    expect([status, `${problem.message} ${problem.nextStep}`]).toEqual([
      2,
      expect.stringMatching(why),
    ]);
  });

  test.each([
    [
      'nvidia-smi',
      'NVIDIA GeForce RTX 3060, 8.6',
      { gpu: { name: 'RTX 3060' }, limitBytes: 101_376 },
    ],
    ['rocm_agent_enumerator', 'gfx000\ngfx942', { gpu: { target: 'gfx942' }, limitBytes: 65_536 }],
    [
      'nvidia-smi',
      'Tesla P100, 6.0',
      { status: 2, problem: { message: expect.stringContaining('sm_60') } },
    ],
  ])("this machine's GPU is taken from %s: %j", async (tool, answer, expected) => {
    const bin = project({
      'nvidia-smi': '#!/bin/sh\nexit 9',
      [tool]: `#!/bin/sh\necho '${answer}'`,
    });
    for (const each of ['nvidia-smi', tool]) chmodSync(join(bin, each), 0o755);
    expect(await tiles(BACKWARD, { PATH: bin + delimiter + process.env.PATH })).toMatchObject(
      expected,
    );
  });

  test('the text gives the verdict, the evidence and options to paste', async () => {
    const { stdout } = await attnscope(
      ['tiles', ...'--gpu sm_89 --head-dim 128 --torch 2.5.1'.split(' ')],
      project(),
    );
    expect(stdout).toMatch(
      /does not fit[^]*131,074 of 101,376 bytes: a recorded[^]*Nothing was timed[^]*kernel_options=\{"BLOCK_M/,
    );
  });
});

const FLEX = torchScript(`
from torch.nn.attention.flex_attention import flex_attention
slopes = torch.rand(2)
def model(x):
    return flex_attention(x, x, x, score_mod=lambda s, b, h, i, j: s - slopes[h] * (i - j).abs())
compiled = torch.compile(model, fullgraph=True)
x = nn.Parameter(torch.randn(1, 2, 128, 256))
for _ in range(2):
    with torch.autocast("cuda", torch.bfloat16):
        out = compiled(x)
        out = out + flex_attention(x, x, x)
    out.square().sum().backward()
`);

test('a flex script trains unfused under --gpu, and its capture answers for any GPU', async () => {
  const { status, report } = await check(FLEX, ['--gpu', 'rtx3090']);
  expect([status, report.problem, report.coverage.steps]).toEqual([1, undefined, 2]);
  expect(report.coverage.sites[0].compared).toBe('gradients');
  expect(report.findings).toMatchObject([
    {
      code: 'shared-memory',
      severity: 'warning',
      line: lineWith(FLEX, 'return flex'),
      predicted: { gpu: 'RTX 3090' },
    },
    { severity: 'note', message: expect.stringContaining('once under torch.compile') },
  ]);
  const again = await attnscope(['report', '--json', '--gpu', 'h100', report.capture!], project());
  expect([again.status, again.report.coverage.notes.join(' ')]).toEqual([
    0,
    expect.stringMatching(/unfused.* backward in bf16 at head dim 256 fits/),
  ]);
});
