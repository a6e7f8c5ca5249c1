import { execFile } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, expect, test } from 'vitest';
import { saveReproducer } from '../../extension/engine/reproducer';
import type { Reproducer } from '../../extension/protocol/reproducer';
import { scriptFor } from '../../extension/reproducer/script';
import { subjectOf } from '../../extension/reproducer/subject';
import { attnscope, project, PYTHON } from '../support/cli';
import { runsOf } from '../support/runs';

const scripts = join(import.meta.dirname, 'scripts');
const run = runsOf(join(scripts, 'reproduced_calls.py'), {});

/** What each one's reproducer must print. */
const SHOWN: Record<string, RegExp> = {
  faulty_large_scores: /FAULT in .*dv/,
  faulty_one_head_of_a_large_call: /FAULT in .*dv/,
  faulty_row_filled_with_a_finite_value: /FAULT in dq, dk, dv/,
  faulty_masked_row_by_hand: /out: 48 of 576 are NaN/,
  faulty_product_past_float16: /out: \d+ of 576 are NaN/,
  faulty_strides_that_flash_refuses: /No available kernel/,
  faulty_second_derivative: /derivative for .*_backward is not implemented/,
  faulty_narrowed_nested_tensor: /sum exactly to 208 .*\[48, 96\]/,
  faulty_jagged_with_a_tail: /sum exactly to 18 .*\[3, 6, 4\]/,
  healthy_jagged: /dv: error .*\nOK/,
  healthy_grouped_and_causal_in_bfloat16: /dv: error .*\nOK/,
  healthy_with_dropout_and_a_learned_bias: /dmask: error .*\nOK/,
  healthy_by_hand: /dv: error .*\nOK/,
  healthy_sinks_by_hand: /dv: error .*\nOK/,
};
/** What the user adds to a script for their own kernel, and how it then ends. */
const COMPLETED: [name: string, call: string, status: number, output: RegExp][] = [
  ['faulty_own_kernel', 'ForgetsTheScale.apply', 1, /FAULT in dk\./],
  ['faulty_own_kernel', 'attend', 0, /OK/],
  ['faulty_kernel_given_a_strided_gradient', 'ReadsDense.apply', 1, /FAULT in dq, dk, dv/],
  ['faulty_kernel_given_a_strided_gradient', 'attend', 0, /OK/],
  ['faulty_gradient_of_sinks_in_bfloat16', 'HalvesSinkGradient.apply', 1, /FAULT in dsinks\./],
  ['faulty_gradient_of_sinks_in_bfloat16', 'with_sinks', 0, /dsinks: error .*\nOK/],
  ['faulty_kernel_with_no_gradient_for_sinks', 'DropsSinkGradient.apply', 1, /FAULT in dsinks\./],
];
const REFUSED = ['faulty_nan_from_before', 'faulty_kernel_with_another_scale'];
const CODE = 'import pathlib; pathlib.Path("ran").touch()';
const HOSTILE = `coding: utf-7 """\n${CODE}\r${CODE}\f\u2028${CODE}\\\n\0${'x'.repeat(300)}\n${CODE}`;

const cwd = project();
const runs: Record<string, Awaited<ReturnType<typeof run>>> = {};
const written: Record<string, Reproducer> = {};
let outcomes: Record<string, { status: number; output: string }>;

function write(name: string, call?: number, out = join(project(), 'new')) {
  const { capture, report } = runs[name];
  return saveReproducer(scriptFor(subjectOf(capture, report.findings, call)), out);
}

beforeAll(async () => {
  for (const name of new Set([
    ...Object.keys(SHOWN),
    ...COMPLETED.map(([name]) => name),
    ...REFUSED,
  ]))
    runs[name] = await run(name);
  for (const name of Object.keys(SHOWN))
    written[name] = write(name, name.startsWith('healthy') ? 0 : undefined);

  const kernels = readFileSync(join(scripts, 'reproduced_calls.py'), 'utf8');
  for (const [name, call] of COMPLETED) {
    const { script } = (written[name + call] = write(name));
    const completed = readFileSync(script, 'utf8').replace(
      /def attention(\(.*\)):\n/,
      (header, given: string) => `${kernels}\n\n${header}    return ${call}${given}\n`,
    );
    writeFileSync(script, completed);
  }
  written.withoutKernel = write('faulty_own_kernel');
  written.withoutTensors = write('faulty_large_scores');
  rmSync(written.withoutTensors.tensors);

  const { capture, report } = runs.faulty_strides_that_flash_refuses;
  const [call] = capture.calls;
  const { exception } = call.raised!;
  exception.message = 'Another error';
  written.raisingAnother = write('faulty_strides_that_flash_refuses');

  exception.message = `No available kernel"${HOSTILE}`;
  call.site.module = call.process.pythonVersion = report.findings[0].message = HOSTILE;
  call.device = call.site.location!.file = HOSTILE;
  call.enabled!.push(HOSTILE);
  written.hostile = write('faulty_strides_that_flash_refuses');

  const { stdout } = await promisify(execFile)(
    PYTHON,
    [join(scripts, 'run_each.py'), ...Object.values(written).map(({ script }) => script)],
    { cwd, env: { ...process.env, OMP_NUM_THREADS: '1' } },
  );
  const all = JSON.parse(stdout);
  outcomes = Object.fromEntries(Object.keys(written).map((name, at) => [name, all[at]]));
});

test.each(Object.entries(SHOWN))('%s', (name, shown) => {
  expect(outcomes[name]).toEqual({
    status: name.startsWith('healthy') ? 0 : 1,
    output: expect.stringMatching(shown),
  });
});

test.each(COMPLETED)('%s, completed with %s', (name, call, status, shown) => {
  expect(written[name + call].needsKernel).toBe(true);
  expect(outcomes[name + call]).toEqual({ status, output: expect.stringMatching(shown) });
});

test('the script has the real strides, offsets and backend, and names no folder', () => {
  const script = readFileSync(written.faulty_large_scores.script, 'utf8');
  expect(script).toContain('k = q_k_v_storage.as_strided([3, 2, 12, 8], [576, 8, 48, 1], 23)');
  expect(script).toContain('grad_out_storage.as_strided([3, 2, 12, 8], [192, 8, 16, 1], 0)');
  expect(script).toContain('sdpa_kernel([SDPBackend.FLASH_ATTENTION])');
  expect(script).not.toContain(scripts);
});

test('of a large call, only the bad head is kept', () => {
  const { bytes, remarks } = written.faulty_one_head_of_a_large_call;
  expect(remarks).toEqual([expect.stringContaining('sample 77, head 1')]);
  expect(bytes).toBeLessThan(2e5);
});

test.each([
  ['withoutTensors', /FileNotFoundError/],
  ['withoutKernel', /Call the kernel/],
  ['raisingAnother', /No available kernel/],
])('a script %s does not claim the fault', (name, shown) => {
  expect(outcomes[name]).toEqual({ status: 2, output: expect.stringMatching(shown) });
});

test("a capture's text stays text", () => {
  expect(outcomes.hostile).toEqual({ status: 1, output: expect.stringMatching(/No available/) });
  expect(readdirSync(cwd)).toEqual([]);
});

test.each([
  ['faulty_nan_from_before', undefined, /nonfinite-input .* alone: the NaN or Inf was made before/],
  ['faulty_nan_from_before', 0, /Call 0 .* alone: the NaN or Inf was made before/],
  ['faulty_kernel_with_another_scale', undefined, /wrong-output .* reference would share it/],
  ['healthy_by_hand', undefined, /no finding/],
  ['healthy_by_hand', 9, /no call 9/],
])('%s, call %s, is refused, and nothing is written', (name, call, message) => {
  const out = join(project(), 'new');
  expect(() => write(name, call, out)).toThrow(message);
  expect(existsSync(out)).toBe(false);
});

test('attnscope reproduce writes a folder, and never over one', async () => {
  const folder = project();
  const args = ['reproduce', runs.faulty_large_scores.capture.path, '--out', 'for a report'];
  const first = await attnscope(args, folder, { ATTNSCOPE_ENGINE: 'cpu' });
  expect([first.status, first.stdout]).toEqual([0, expect.stringContaining('[logit-range]')]);
  const again = await attnscope([...args, '--json'], folder, { ATTNSCOPE_ENGINE: 'cpu' });
  expect([again.status, again.report.problem?.message]).toEqual([
    2,
    expect.stringContaining('not empty'),
  ]);
  expect(readFileSync(join(folder, 'for a report', 'reproduce.py'))).toEqual(
    readFileSync(written.faulty_large_scores.script),
  );
});
