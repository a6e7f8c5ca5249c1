import { execFileSync } from 'node:child_process';
import { requestDawnDevice } from '../../extension/engine/gpu/dawn';
import { withPollDelay } from '../../extension/engine/gpu/poll-delay';
import { GpuKernels } from '../../kernels/gpu/kernels';
import { workOf } from '../../kernels/masking';
import { fmaCeiling } from './ceiling';
import { headsOf, type Shape, tensorsOf } from './inputs';
import { jaxRuns, startJax } from './jax';
import { profile } from './profile';

const SHAPES: Shape[] = [
  { heads: 4, length: 512, dim: 64, causal: false },
  { heads: 4, length: 512, dim: 128, causal: false },
  { heads: 4, length: 1024, dim: 64, causal: true },
  { heads: 4, length: 2048, dim: 64, causal: false },
];
const ROUNDS = { fewest: 3, most: 11, seconds: 45 };
/** The kernels compute nine matrix products, where a stored score matrix needs six. */
const PRODUCTS_COMPUTED = 9 / 6;

const { gpu, device, adapter } = await requestDawnDevice();
const kernels = new GpuKernels(device);
await startJax(gpu);
const compileMs = await timed(() => kernels.prepare(64));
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
  const [ms, ...peerMs] = times.map((each) => each.sort((a, b) => a - b)[each.length >> 1]);
  if (kernels.headsOnGpu - before !== (times[0].length + 1) * shape.heads) {
    throw new Error('Some heads were replayed on the reference.');
  }
  const gflops = (2 * PRODUCTS_COMPUTED * shape.heads * workOf(heads[0])) / ms / 1e6;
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
  `\nDawn on ${adapter}: ${tile} x ${tile} tiles in ${products} memory, ready in ${rounded(compileMs / 1000)} s`,
);
console.log(`FMA ceiling: ${Math.round(ceiling)} GFLOP/s. ${pytorch.name}.`);
console.log(
  `float32 forward and backward of 4 heads, upload and read-back included; medians of up to ${ROUNDS.most}:`,
);
console.table(rows);
const first = headsOf(SHAPES[0], tensorsOf(SHAPES[0]));
const passes = Object.entries(await withPollDelay(profile(device, () => kernels.replay(first))));
console.log(
  `The first shape, in ms: ${passes.map(([name, ms]) => `${name} ${rounded(ms)}`).join(', ')}`,
);
process.exit(0);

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
