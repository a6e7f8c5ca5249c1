import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { marked, runsOf } from '../support/runs';

const SCRIPT = join(import.meta.dirname, 'loops.py');

describe.each([
  ['check', ''],
  ['watch', '1'],
])('under %s', (_, watch) => {
  const run = runsOf(SCRIPT, { ATTNSCOPE_WATCH: watch });

  test.each([
    ['faulty_under_fsdp', 1],
    ['faulty_under_fsdp_later', 6],
  ])('%s: a NaN is traced without reading freed weights', async (name, step) => {
    const { findings, problem, coverage } = (await run(name)).report;
    expect([problem, coverage.stoppedAt]).toEqual([undefined, 'nonfinite']);
    expect(findings).toMatchObject([
      { code: 'nonfinite-input', ...marked(SCRIPT, 'logs'), evidence: { step } },
    ]);
  });

  test('weights that FSDP frees can be inputs of attention', async () => {
    const { report, overview } = await run('healthy_weights_as_inputs_under_fsdp');
    expect(report).toMatchObject({ problem: undefined, findings: [], coverage: { steps: 12 } });
    const { site } = report.calls.find(({ module }) => module === 'layers.1')!;
    expect(overview.history[site].filter(({ gradientNorm }) => gradientNorm)).toHaveLength(12);
  });

  test.each([
    'sharded_scaler_and_a_fused_optimizer',
    'own_scaler_and_many_micro_batches',
    'own_scaler_that_moves_the_gradients',
    'own_scaler_around_attention_in_float32',
    'optimizer_that_skips_by_itself',
  ])('%s is clean, and its skipped steps are counted', async (name) => {
    const { report, capture, pid } = await run(`healthy_${name}`);
    expect(report).toMatchObject({ problem: undefined, findings: [] });
    const skippedSteps = Number(readFileSync(join(dirname(capture.path), `skipped-${pid}`)));
    expect(report.coverage).toMatchObject({ stoppedAt: 'end', steps: 12, skippedSteps });
  });

  test('an overflow that reaches the weights is a fault, though the loss is scaled', async () => {
    const { findings, coverage } = (await run('faulty_scaled_and_applied')).report;
    expect(findings).toMatchObject([{ code: 'nonfinite-grad', evidence: { step: 0 } }]);
    expect(coverage).toMatchObject({ stoppedAt: 'nonfinite', steps: 1 });
  });

  test('weights that were never finite are not blamed on training', async () => {
    expect((await run('healthy_weights_that_start_as_nan_or_inf')).report.verdict).toBe('clean');
  });

  test('a comment for another code changes nothing', async () => {
    const { findings, coverage, calls } = (await run('faulty_with_another_code_ignored')).report;
    expect(findings).toMatchObject([{ code: 'nonfinite-input', evidence: { step: 5 } }]);
    expect(findings[0].message).not.toContain('did not reach the weights');
    expect([coverage.stoppedAt, coverage.steps, calls[0].count]).toEqual(['nonfinite', 6, 6]);
  });

  test.each(['applied', 'applied_by_hand'])(
    'a silenced NaN that is %s blames no other layer, and is not clean',
    async (name) => {
      const { report } = await run(`unexplained_silenced_and_${name}`);
      expect(report).toMatchObject({
        verdict: 'unchecked',
        findings: [],
        problem: { message: expect.stringContaining('masked-row finding that a comment silences') },
      });
      expect(report.coverage.steps).toBeLessThan(8);
    },
  );

  test('the run goes on past a silenced NaN that the script skips', async () => {
    const { report } = await run('healthy_silenced_and_skipped');
    expect(report).toMatchObject({ verdict: 'clean', coverage: { steps: 12, skippedSteps: 2 } });
  });

  test('and a NaN in the very next step is still found', async () => {
    const { findings } = (await run('faulty_after_a_silenced_step')).report;
    expect(findings).toMatchObject([{ code: 'nonfinite-input', evidence: { step: 6 } }]);
  });

  test('a silenced NaN stays silenced when it is no longer kept', async () => {
    const { report } = await run('healthy_silenced_and_skipped_many_times');
    expect(report).toMatchObject({ verdict: 'clean', coverage: { steps: 12, skippedSteps: 6 } });
  });

  test('steps that are skipped for gradients outside attention are counted and traced', async () => {
    const { report } = await run('faulty_skipping_for_gradients_outside_attention');
    expect(report).toMatchObject({
      findings: [{ code: 'nonfinite-grad', ...marked(SCRIPT, 'roots') }],
      coverage: { steps: 20, skippedSteps: 16 },
    });
  });

  test.each([
    'with_caches_and_counters',
    'with_state_in_the_standard_library',
    'that_calls_a_method_named_like_an_open_file',
  ])('a kernel %s is compared, and ends as it does alone', async (name) => {
    const { report } = await run(`healthy_kernel_${name}`);
    expect(report).toMatchObject({
      problem: undefined,
      coverage: { sites: [{ compared: 'gradients' }] },
    });
  });

  test.each(['an_iterator', 'a_log_file'])('a kernel with %s is not run again', async (name) => {
    const { problem } = (await run(`unexplained_kernel_with_${name}`)).report;
    expect(problem).toMatchObject({
      code: 'not-compared',
      message: expect.stringContaining('could not be restored'),
    });
  });
});
