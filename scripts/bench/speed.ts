import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { requestDawnDevice } from '../../extension/engine/gpu/dawn';
import { withPollDelay } from '../../extension/engine/gpu/poll-delay';
import type { Head } from '../../kernels/attention';
import { GpuKernels } from '../../kernels/gpu/kernels';
import { workOf } from '../../kernels/masking';
import { fmaCeiling } from './ceiling';
import { headsOf, type Shape, smallCases, tensorsOf } from './inputs';
import { jaxRuns, startJax } from './jax';
import { dispatchTimes, quantile, type Split, splitOf } from './profile';

const SHAPES: Shape[] = [
  { heads: 4, length: 512, dim: 64, causal: false },
  { heads: 4, length: 512, dim: 128, causal: false },
  { heads: 4, length: 1024, dim: 64, causal: true },
  { heads: 4, length: 2048, dim: 64, causal: false },
];
const ROUNDS = { fewest: 3, most: 11, seconds: 45, ofHost: 41 };
const SMALL_CASES = 200;

// Empty, so that Mesa compiles as on a first run.
const shaderCache = mkdtempSync(join(tmpdir(), 'attnscope-shaders-'));
process.env.MESA_SHADER_CACHE_DIR = shaderCache;
const { gpu, device, adapter } = await requestDawnDevice();
const kernels = new GpuKernels(device);
await startJax(gpu);
const compileMs = await timed(() => kernels.prepare());
// These come first, so that the time would show if a new width compiled anything.
const cases = smallCases(SMALL_CASES);
const smallRows = {
  'one case a call': await smallRow(cases, 1),
  'eight cases a call': await smallRow(cases, 8),
};
cases.length = 0;
const ceiling = await withPollDelay(fmaCeiling(device));
const pytorch = JSON.parse(
  execFileSync(
    process.env.ATTNSCOPE_PYTHON ?? 'python',
    ['scripts/bench/pytorch.py', JSON.stringify(SHAPES)],
    {
      encoding: 'utf8',
    },
  ),
) as { name: string; ms: number[] };

const rows: Record<string, Record<string, number>> = {};
for (const [index, shape] of SHAPES.entries()) {
  const tensors = tensorsOf(shape);
  const heads = headsOf(shape, tensors);
  const before = kernels.headsOnGpu;
  const peers = jaxRuns(shape, tensors);
  const ours = (await withPollDelay(kernels.replay(heads))).map(({ out, gradients }) => [
    out,
    gradients?.dq,
    gradients?.dk,
    gradients?.dv,
  ]);
  for (const peer of peers) requireAgreement(ours, await withPollDelay(peer()));

  // Taking turns spreads the machine's slow spells over all of them.
  const runs = [() => kernels.replay(heads), ...peers];
  const times = runs.map((): number[] => []);
  const end = performance.now() + 1000 * ROUNDS.seconds;
  for (let round = 0; round < (performance.now() < end ? ROUNDS.most : ROUNDS.fewest); round++) {
    for (const [at, run] of runs.entries()) times[at].push(await timed(run));
  }
  const [ms, ...peerMs] = times.map((each) => quantile(each, 0.5));
  requireOnGpu(before, (times[0].length + 1) * shape.heads);
  const gflops = (2 * shape.heads * workOf(heads[0])) / ms / 1e6;
  rows[`${shape.length} x ${shape.dim}${shape.causal ? ' causal' : ''}`] = {
    'Attnscope ms': rounded(ms),
    'jax-js ms': rounded(Math.min(...peerMs)),
    'times faster': rounded(Math.min(...peerMs) / ms),
    'PyTorch ms': rounded(pytorch.ms[index]),
    '% of ceiling': Math.round((100 * gflops) / ceiling),
  };
}

const { products, tile } = kernels.pipelines.tiling;
console.log(
  `\nDawn on ${adapter}: ${tile} x ${tile} tiles in ${products} memory, compiled from a cold cache in ${(compileMs / 1000).toFixed(2)} s`,
);
console.log(`FMA ceiling: ${Math.round(ceiling)} GFLOP/s. ${pytorch.name}.`);
console.log(
  `float32 forward and backward of 4 heads, upload and read-back included; medians of up to ${ROUNDS.most}:`,
);
console.table(rows);

const first = headsOf(SHAPES[0], tensorsOf(SHAPES[0]));
const hostMs: number[] = [];
for (let round = 0; round < ROUNDS.ofHost; round++) hostMs.push((await split(first)).host);
const dispatches = await dispatchTimes(() => withPollDelay(kernels.replay(first)));
console.log(`The first shape's host work: ${quantile(hostMs, 0.5).toFixed(2)} ms, as a median.`);
console.log(
  `On the device, at best, in ms: ${dispatches.map(([name, ms]) => `${name} ${rounded(ms)}`).join(', ')}`,
);

console.log(`\n${SMALL_CASES} small cases of different shapes, in ms a case:`);
console.table(smallRows);
rmSync(shaderCache, { recursive: true });
process.exit(0);

function split(heads: Head[]): Promise<Split> {
  return splitOf(() => withPollDelay(kernels.replay(heads)));
}

async function smallRow(cases: Head[][], casesInCall: number): Promise<Record<string, number>> {
  const before = kernels.headsOnGpu;
  const times: number[] = [];
  for (let at = 0; at < cases.length; at += casesInCall) {
    const heads = cases.slice(at, at + casesInCall).flat();
    times.push((await timed(() => kernels.replay(heads))) / casesInCall);
  }
  requireOnGpu(before, cases.flat().length);
  return {
    mean: rounded(times.reduce((sum, ms) => sum + ms) / times.length),
    least: rounded(quantile(times, 0)),
    median: rounded(quantile(times, 0.5)),
    '95%': rounded(quantile(times, 0.95)),
    most: rounded(quantile(times, 1)),
  };
}

function requireOnGpu(before: number, heads: number): void {
  if (kernels.headsOnGpu - before !== heads) {
    throw new Error('Some heads were replayed on the reference.');
  }
}

/** jax-js gets the core that Dawn's polling would take, just as the engine does. */
async function timed(run: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await withPollDelay(run());
  return performance.now() - start;
}

function rounded(value: number): number {
  return Number(value.toFixed(1));
}

function requireAgreement(
  ours: (ArrayLike<number> | undefined)[][],
  theirs: ArrayLike<number>[],
): void {
  theirs.forEach((expected, result) => {
    const actual = ours.flatMap((head) => Array.from(head[result] ?? []));
    const agrees =
      actual.length === expected.length &&
      actual.every((value, at) => Math.abs(value - expected[at]) < 1e-3);
    if (!agrees) throw new Error(`jax-js and the kernels disagree about result ${result}.`);
  });
}
