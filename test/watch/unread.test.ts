import { join } from 'node:path';
import { expect, test } from 'vitest';
import { describeClean, isWhollyClean } from '../../extension/text/summary';
import { marked, runsOf } from '../support/runs';

const SCRIPT = join(import.meta.dirname, 'unread.py');
const run = runsOf(SCRIPT, {});
const watch = runsOf(SCRIPT, { ATTNSCOPE_WATCH: '1' });

async function reportOf(name: string) {
  const { report } = await run(name);
  return { ...report, version: 1 as const, engine: { kind: 'none' as const, reason: '' } };
}

test('attention that could not be read is listed, and the first line says how much', async () => {
  const report = await reportOf('healthy_beside_unread_calls');
  const listed = report.calls.map(({ name, site }) => [name, report.coverage.sites[site].skipped]);
  const because = (words: string) => [expect.stringContaining(words)];
  expect(listed).toEqual([
    ['scaled_dot_product_attention', []],
    ['mine::fused', because('writes to none of its arguments')],
    ['flash_attn', because('replay lacks are not recorded (of_a_later_release)')],
    ['flash_attn', because('(mask_mod, of_a_later_release)')],
    ['ModuleAttention', because('first argument')],
    ['Float8Attention', because('other dtypes')],
    ['transformer_encoder_layer_fwd', because('fast path')],
  ]);
  expect([report.verdict, isWhollyClean(report)]).toEqual(['clean', false]);
  expect(describeClean(report)).toContain('gradients compared in 1 of 7 sites');
});

test('alone, it leaves the run unchecked', async () => {
  const { verdict, problem } = await reportOf('unexplained_only_a_custom_operator');
  expect([verdict, problem?.message]).toEqual(['unchecked', expect.stringContaining('torch.ops')]);
});

test('operators that are not attention are not listed', async () => {
  const report = await reportOf('healthy_beside_other_operators');
  expect([report.calls.length, isWhollyClean(report)]).toEqual([1, true]);
});

test('a kernel that takes a function is checked', async () => {
  const { findings } = await reportOf('faulty_kernel_that_takes_a_function');
  expect(findings).toMatchObject([{ code: 'wrong-gradient' }]);
});

test.each(['', '_beside_a_silenced_finding'])(
  'NaN gradients outside attention%s are a fault, at their line',
  async (name) => {
    const { verdict, findings, coverage } = await reportOf(`faulty_outside_attention${name}`);
    expect([verdict, coverage.nonfiniteElsewhere]).toEqual(['faulty', true]);
    expect(findings).toMatchObject([{ code: 'nonfinite-grad', ...marked(SCRIPT, 'roots') }]);
  },
);

test('so is a weight that the last update spoils', async () => {
  const { findings } = await reportOf('faulty_last_update');
  expect(findings).toMatchObject([{ title: expect.stringContaining('embed.bias holds NaN') }]);
});

test('a silenced NaN does not hide one that is made afresh in the same step', async () => {
  const { findings } = await reportOf('faulty_after_a_silenced_nan_in_the_same_step');
  expect(findings).toMatchObject([{ code: 'nonfinite-input', ...marked(SCRIPT, 'logs') }]);
});

test('two kinds of attention on one line are two sites', async () => {
  const { calls } = await reportOf('healthy_two_kinds_on_one_line');
  expect(calls.map(({ line }) => line)).toEqual([calls[0].line, calls[0].line]);
});

test('a watch counts the shapes of its light steps', async () => {
  const { report } = await watch('healthy_many_lengths');
  expect(report.coverage.sites[0].shapes).toEqual({ compared: 3, seen: 9 });
});
