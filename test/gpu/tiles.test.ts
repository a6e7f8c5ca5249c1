/** Shared memory: real overflows, the advice for them, and the model against the real compiler. */
import { test } from 'vitest';
import { attnscope, project } from '../support/cli';
import { DEVICE } from './device';
import { alarmsOf, checkAs, eventsOf, freshFolder, gapsOf, keep, script } from './runs';

interface Flex {
  dtype: string;
  dim: number;
  bias?: boolean;
  options?: object;
  inModel?: boolean;
  workers?: boolean;
}

/** With a cache of its own, or a second run would compile nothing. */
function checkFlex(name: string, flex: Flex, cache = freshFolder(`inductor ${name}`)) {
  const env = {
    TORCHINDUCTOR_CACHE_DIR: cache,
    TORCHINDUCTOR_COMPILE_THREADS: flex.workers ? '2' : '1',
  };
  return checkAs(`flex ${name}`, [script('flex_step.py'), JSON.stringify(flex)], { env });
}

test.concurrent.for<[string, Flex]>([
  ['default tiles', { dtype: 'bf16', dim: 512, workers: true }],
  [
    'backward in a model',
    { dtype: 'bf16', dim: 128, inModel: true, workers: true, options: { bwd_num_stages: 9 } },
  ],
])('flex overflows with %s, and the advice cures it', async ([name, flex], { expect }) => {
  const { report, printed } = await checkFlex(name, flex);
  expect(report.findings).toMatchObject([{ code: 'shared-memory', severity: 'error' }]);
  const [{ message, fix }] = report.findings;
  const required = Number(/Required: (\d+)/.exec(printed)![1]);
  for (const bytes of [required, DEVICE.limits.sharedPerBlock])
    expect(message).toContain(bytes.toLocaleString('en'));

  const options = JSON.parse(/kernel_options=(\{.*?\})/.exec(fix.summary)![1]);
  const cured = await checkFlex(`${name} cured`, { ...flex, options });
  expect(cured.printed).toMatch(/finished \d/);
  expect(cured.report.findings).toEqual([]);
});

test.concurrent.for<Flex>([
  { dtype: 'bf16', dim: 64, workers: true },
  { dtype: 'f16', dim: 128 },
  { dtype: 'bf16', dim: 64, bias: true },
  { dtype: 'f32', dim: 64 },
  { dtype: 'bf16', dim: 96 },
])('the modelled bytes hold the real ones: %j', async (flex, { expect }) => {
  const name = Object.entries(flex).flat().join(' ');
  const { report } = await checkFlex(name, flex);
  expect.soft([alarmsOf(report), gapsOf(report)]).toEqual([[], []]);
  const rows = [];
  for (const { flex: kernel, bytes, stages, warps } of eventsOf(report, 'triton')) {
    if (!kernel) continue;
    const { stdout } = await attnscope(
      [
        ...['tiles', '--json', '--torch', DEVICE.torch, '--direction', kernel.direction],
        ...['--dtype', flex.dtype, '--head-dim', String(flex.dim)],
        ...(flex.bias ? ['--bias', flex.dtype] : []),
      ],
      project(),
    );
    const { sharedBytes, range, basis, tiles } = JSON.parse(stdout);
    rows.push({ direction: kernel.direction, bytes, sharedBytes, range, basis });
    expect.soft(tiles).toMatchObject({ num_stages: stages, num_warps: warps });
    expect.soft(bytes).toSatisfy((real: number) => range[0] <= real && real <= range[1]);
  }
  keep(`bytes ${name}`, rows);
  expect(rows.map(({ direction }) => direction)).toEqual(['forward', 'backward']);
});

test.concurrent("kernels from Inductor's cache give the same figures", async ({ expect }) => {
  const cache = freshFolder('inductor kept');
  const bytesIn = async (name: string) => {
    const { report } = await checkFlex(name, { dtype: 'bf16', dim: 32, inModel: true }, cache);
    return eventsOf(report, 'triton').flatMap(({ flex, bytes }) => (flex ? [bytes] : []));
  };
  const cold = await bytesIn('cold cache');
  expect([cold.length, await bytesIn('warm cache')]).toEqual([2, cold]);
});

test.concurrent('a Triton kernel overflows, and the advice cures it', async ({ expect }) => {
  const run = (name: string, stages: number) =>
    checkAs(name, [script('own_kernel.py'), JSON.stringify({ dim: 128, block: 64, stages })]);
  // Forward overflows first. The same setting launches backward, which may then need fewer still.
  let stages = 10;
  for (const kernel of ['forward_kernel', 'backward_kernel']) {
    const { findings } = (await run(`triton overflow ${kernel}`, stages)).report;
    if (kernel === 'backward_kernel' && findings.length === 0) break;
    expect(findings).toMatchObject([
      { code: 'shared-memory', message: expect.stringContaining(kernel), fix: { verified: true } },
    ]);
    stages = Number(/num_stages=(\d+)/.exec(findings[0].fix.summary)![1]);
  }
  expect(alarmsOf((await run('triton overflow cured', stages)).report)).toEqual([]);
});
