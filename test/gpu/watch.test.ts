/** test/watch/ on CUDA, with Inductor and CUDA graphs, and how often a step waits for the device. */
import { readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { test } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import { referenceKernels } from '../../kernels/reference';
import { ROOT } from '../support/files';
import { captureOfFork } from '../support/forks';
import { freshFolder, runVariants, script } from './runs';

const WATCH = { ATTNSCOPE_WATCH: '1' };

async function reportOf(name: string, settings: Record<string, string>) {
  const folder = freshFolder([name, ...Object.keys(settings)].join());
  const env = {
    PYTHONPATH: [join(ROOT, 'extension', 'probe'), join(ROOT, 'test', 'watch'), script('')].join(
      delimiter,
    ),
    ATTNSCOPE_CAPTURE: folder,
    WAITS: folder,
    ...settings,
  };
  const ran = await runVariants([name], env);
  const capture = captureOfFork(folder, 'own', ran[name]);
  const options = { kernels: referenceKernels, now: () => performance.now(), budgetMs: 500 };
  return { folder, ...(await diagnose(capture, options)).report };
}

const inTheMiddle = { code: 'logit-range', evidence: { module: 'layers.1', step: 12 } };

test.concurrent.for([
  ['watched.faulty_large_scores', inTheMiddle],
  ['watched.faulty_checkpointed', inTheMiddle],
  ['watched.faulty_accumulating', inTheMiddle],
  ['watched.faulty_by_hand', inTheMiddle],
  ['watched.faulty_downstream', { code: 'nonfinite-grad', message: /Sqrt at watched.py/ }],
  ['watched.faulty_upstream', { code: 'nonfinite-input', message: /log at watched.py/ }],
  ['watched_on_cuda.faulty_large_call', { code: 'logit-range', evidence: { sample: 50, step: 4 } }],
  [
    'watched_on_cuda.faulty_inductor',
    { code: 'logit-range', evidence: { module: 'compiled attention 2 from the end', step: 12 } },
  ],
] as const)('%s', async ([name, finding], { expect }) => {
  const { findings, problem } = await reportOf(name, WATCH);
  const message = expect.stringMatching('message' in finding ? finding.message : /NaN|Inf/);
  expect([problem, findings]).toMatchObject([undefined, [{ ...finding, message }]]);
});

test.concurrent.for(['inductor', 'inductor_with_dropout', 'captured_step'])(
  '%s is not disturbed',
  async (name, { expect }) => {
    const { verdict, problem, findings } = await reportOf(`watched_on_cuda.healthy_${name}`, WATCH);
    expect([verdict, problem, findings]).toEqual(['clean', undefined, []]);
  },
);

test.concurrent.for([
  ['small_calls', '2'],
  ['large_calls_accumulated', '32'],
])('with %s a step waits for the device at most once', async ([name, file], { expect }) => {
  const { folder, problem, findings } = await reportOf(`watched_on_cuda.healthy_${name}`, WATCH);
  expect([problem, findings]).toEqual([undefined, []]);
  const waits = Number(readFileSync(join(folder, file), 'utf8'));
  console.log(`${name}: ${waits} waits in 10 steps`);
  expect(waits).toBeLessThanOrEqual(10);
});

test.concurrent.for([
  ['watched_on_cuda.healthy_inductor', []],
  ['watched_on_cuda.healthy_inductor_in_float32', []],
  ['compiled.faulty_only_when_compiled', ['wrong-gradient']],
] as const)('%s, compiled against eager', async ([name, codes], { expect }) => {
  const { findings, coverage } = await reportOf(name, { ATTNSCOPE_COMPILE: 'compare' });
  expect([coverage.compiled, findings.map(({ code }) => code)], coverage.notes.join()).toEqual([
    'compared',
    codes,
  ]);
});

test.concurrent('CUDA graphs are not disturbed, and are said to be unseen', async ({ expect }) => {
  const { problem, coverage } = await reportOf('watched_on_cuda.healthy_cuda_graphs', WATCH);
  expect([problem?.code, coverage.steps]).toEqual(['not-compared', 12]);
});
