import { join } from 'node:path';
import { expect, test } from 'vitest';
import { marked, runsOf } from '../support/runs';

const script = (name: string) => join(import.meta.dirname, `${name}.py`);

// As late in a long run. In an early step the heads are measured, and no call takes the shorter way.
const run = runsOf(script('watched'), { ATTNSCOPE_WATCH: '1', ATTNSCOPE_HEALTH_EVERY: '5' });
const attends = marked(script('model'), 'attends');
const inTheMiddle = { module: 'layers.1', step: 12 };

test.each([
  ['large_scores', attends],
  ['checkpointed', attends],
  ['reentrant', attends],
  ['accumulating', attends],
  ['second_optimizer', attends],
  ['by_hand', marked(script('watched'), 'exponentiates')],
  ['kernel', attends],
])('%s: the call that fails is kept and named, and the run stops there', async (name, place) => {
  const { report, capture } = await run(`faulty_${name}`);
  expect(report).toMatchObject({
    problem: undefined,
    findings: [{ code: 'logit-range', severity: 'error', ...place, evidence: inTheMiddle }],
    coverage: { stoppedAt: 'nonfinite', steps: 13, watched: true },
  });
  expect(report.findings[0].fix.verified).toBe(true);
  expect(capture.calls.filter(({ step }) => step > 2)).toHaveLength(1);
});

test('inside compiled code, the fused kernel that fails is found', async () => {
  const { report } = await run('faulty_compiled');
  expect(report).toMatchObject({
    findings: [
      {
        code: 'logit-range',
        ...marked(script('model'), 'differentiates'),
        evidence: { step: 12, module: 'compiled attention 2 from the end' },
      },
    ],
    coverage: { compiled: 'compiled' },
  });
  expect(report.coverage.sites.map(({ compared }) => compared)).toEqual(Array(3).fill('gradients'));
});

test.each([
  ['upstream', 'nonfinite-input', 'logs'],
  ['downstream', 'nonfinite-grad', 'roots'],
  ['downstream_reentrant', 'nonfinite-grad', 'roots'],
])('a NaN from %s is traced to its line', async (name, code, comment) => {
  const { report } = await run(`faulty_${name}`);
  expect(report.findings).toMatchObject([
    { code, ...marked(script('watched'), comment), evidence: inTheMiddle },
  ]);
  expect(report.coverage.notes.join()).toContain('run once more');
});

test('weights that were spoiled outside attention are named at the next step', async () => {
  const { findings } = (await run('faulty_weights')).report;
  expect(findings).toMatchObject([{ code: 'nonfinite-input', evidence: { step: 13 } }]);
  expect(findings[0].message).toContain('embed.bias');
});

test.each([
  ['loop_that_gives_up', 'end'],
  ['loop_that_skips_for_ever', 'nonfinite'],
  ['reentrant_forward', 'nonfinite'],
  ['in_a_closure', 'nonfinite'],
  ['updated_by_hand', 'nonfinite'],
  ['frozen', 'nonfinite'],
])('%s: a NaN in the batch is placed, and the weights are not blamed', async (name, stoppedAt) => {
  const { report } = await run(`faulty_${name}`);
  expect(report).toMatchObject({
    findings: [{ code: 'nonfinite-input', evidence: { step: 12, module: 'layers.0' } }],
    coverage: { stoppedAt },
  });
  expect(report.findings[0].message).not.toMatch(/The weight/);
});

test('a step that the script skips is reported, after the one that ends the run', async () => {
  const { findings, coverage } = (await run('faulty_batch_that_is_skipped')).report;
  expect(findings.map(({ code, evidence }) => [code, evidence.step])).toEqual([
    ['logit-range', 25],
    ['nonfinite-input', 12],
  ]);
  expect(findings[1].message).toContain('training went on');
  expect(coverage.skippedSteps).toBe(2);
});

test('scores that climb are a warning, and each doubling is compared', async () => {
  const { report, overview } = await run('faulty_climbing');
  expect(report.findings).toMatchObject([
    { code: 'logit-range', evidence: { module: 'layers.2' } },
  ]);
  expect(report.findings[0].title).toContain('climbing');
  // How many there are depends on when scores were sampled.
  expect(overview.calls.filter(({ step }) => step > 40).length).toBeGreaterThan(1);
});

test('a call that is too large to hold is cut to the group of heads that failed', async () => {
  const { report, overview } = await run('faulty_large_call');
  const [{ code, evidence, message }] = report.findings;
  expect([code, evidence.sample, evidence.head! >> 2, evidence.step]).toEqual([
    'logit-range',
    50,
    3,
    4,
  ]);
  expect(message).toContain('[72, 32, 32, 32]');
  expect(overview.calls.at(-1)).toMatchObject({ samples: 1, heads: 4, cutAt: { head: 12 } });
});

test.each([
  ['segfault', 'forward pass of layers.0'],
  ['kill', 'backward pass of layers.2'],
])('after a %s the capture names the call in flight', async (name, call) => {
  const { problem } = (await run(`unexplained_${name}`)).report;
  expect(problem).toMatchObject({ code: 'script-failed', ...attends });
  expect(problem?.message).toContain(`${call} at model.py:${attends.line}, in step 12`);
});

test.each([
  ['encoder_with_dropout', 20],
  ['large_steady_scores', 60],
  ['scaling_by_hand', 20],
  ['shared_layer_and_validation', 20],
  ['without_an_optimizer', 20],
  ['compiled_once', 20],
  ['with_large_biases', 6],
])('%s is clean, with a gradient norm for every step', async (name, steps) => {
  const { report, overview } = await run(`healthy_${name}`);
  expect(report).toMatchObject({ verdict: 'clean', findings: [], coverage: { steps } });
  const noted = overview.history.map((points) => points.filter((p) => 'gradientNorm' in p).length);
  expect(Math.max(...noted)).toBe(steps);
});

test('one spike is in the history, and is no warning', async () => {
  const { report, overview } = await run('healthy_one_spike');
  expect(report.findings).toEqual([]);
  const large = overview.history[0].filter(({ largestScore }) => largestScore! > 1000);
  expect(large.map(({ step }) => step)).toEqual([30]);
});

test('loss scaling is no fault, and is divided out of the history', async () => {
  const { report, overview } = await run('healthy_loss_scaling');
  expect(report).toMatchObject({ verdict: 'clean', coverage: { steps: 50 } });
  expect(report.coverage.skippedSteps).toBeGreaterThan(5);
  const norms = overview.history[0].flatMap(({ gradientNorm }) => gradientNorm ?? []);
  expect(Math.max(...norms) / Math.min(...norms)).toBeLessThan(4);
});

test('weights that the last step spoils are not passed over', async () => {
  const { coverage, verdict, findings } = (await run('faulty_last_update')).report;
  expect([verdict, coverage.nonfiniteElsewhere]).toEqual(['faulty', true]);
  expect(findings).toMatchObject([
    {
      code: 'nonfinite-grad',
      message: expect.stringContaining('embed.bias holds NaN or Inf after step 19'),
    },
  ]);
});

test('steps and calls agree, though the run is killed before its history is written', async () => {
  const { capture, report } = await run('unexplained_sigterm');
  expect(capture.processes).toMatchObject([{ steps: 40, lastTakenStep: 39 }]);
  expect(report.calls.map(({ count }) => count)).toEqual([40, 40, 40]);
});
