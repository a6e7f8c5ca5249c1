/** With ATTNSCOPE_CALLS set, this prints the margins that docs/reference/error-limits.md gives. */
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { finiteDifferenceVerdicts } from '../../extension/analysis/read/finite-differences';
import { groupsOf, loadHeadGroup } from '../../extension/analysis/read/head-group';
import { confirm } from '../../extension/analysis/replay/compare';
import { Tolerance } from '../../extension/analysis/replay/tolerance';
import type { Capture } from '../../extension/capture/capture';
import { isWhollyClean } from '../../extension/text/summary';
import { runsOf } from '../support/runs';

const run = runsOf(join(import.meta.dirname, 'rounding.py'), {});

const SWAMPED = /rounding to \w+ can be as large as the gradient/;

/** Each result's error, as a share of its limit. */
function sharesIn({ calls, source }: Capture): number[] {
  return calls.flatMap((call) =>
    groupsOf(call).flatMap((group) => {
      const { headGroup, replays, measures } = confirm(loadHeadGroup(call, source, group));
      const tolerance = new Tolerance(headGroup, replays, measures);
      return measures.map(
        (each) => each.distance / Math.max(each.allowed, tolerance.limitOf(each).allowed),
      );
    }),
  );
}

test.each([
  'fused',
  'math_with_dropout',
  'by_hand',
  'by_hand_under_autocast',
  'saved_softmax',
  'saved_logsumexp',
  'online_softmax',
  'float32_accumulation',
  'fused_forward_and_plain_backward',
  'tensorfloat',
])('%s stays well within its limits', async (name) => {
  const { capture, report } = await run(`healthy_${name}`);
  if (name === 'tensorfloat') for (const call of capture.calls) call.device = 'cuda:0';
  // The inputs include scores in the thousands, where 16 bits leave little of a gradient.
  else expect(report.findings.filter(({ message }) => !SWAMPED.test(message))).toEqual([]);
  const shares = sharesIn(capture);
  if (process.env.ATTNSCOPE_CALLS) console.log(name, shares.length, Math.max(...shares));
  expect(shares.length).toBeGreaterThan(20);
  expect(Math.max(...shares)).toBeLessThan(0.8);
  expect(capture.calls.flatMap((call) => finiteDifferenceVerdicts(call).wrong)).toEqual([]);
});

test.each(['too_large', 'noisy'])(
  'a bfloat16 dK that is 3 percent off is wrong: %s',
  async (how) => {
    const { report, overview } = await run(`faulty_dk_${how}`);
    expect(report.findings).toMatchObject([{ code: 'wrong-gradient', evidence: { tensor: 'dk' } }]);
    expect(overview.calls.map(({ state }) => state)).toEqual(Array(12).fill('wrong'));
    for (const { largestError } of report.coverage.sites)
      expect(largestError).toSatisfy((error) => error > 0.025 && error < 0.04);
    if (how === 'too_large') {
      expect(report.findings[0].message).toMatch(
        /constant factor of 1\.0[23]\d*\. dQ and dV are right/,
      );
      expect(report.findings[0].fix.verified).toBe(true);
    }
  },
);

test('finite differences find a bfloat16 dK that is 5% too large', async () => {
  const { findings } = (await run('faulty_dk_too_large_beside_another_forward')).report;
  expect(findings.filter(({ code }) => code === 'wrong-gradient')).toMatchObject([
    { message: expect.stringContaining('dK is not the slope') },
  ]);
});

test('a constant factor is found under what rounding could have left', async () => {
  const { overview } = await run('faulty_factors_under_the_noise_of_other_kernels');
  expect(overview.calls.map(({ state }) => state)).toEqual(['wrong', 'wrong']);
});

test('rounding that exceeds a gradient is a fault, with its measured error', async () => {
  const { findings, coverage } = (await run('faulty_swamped_by_means')).report;
  expect(findings).toMatchObject([
    { code: 'wrong-gradient', message: expect.stringMatching(SWAMPED), fix: { verified: true } },
  ]);
  expect(coverage.sites[0].largestError).toBeGreaterThan(2);
  expect((await run('healthy_means_on_math')).report.verdict).toBe('clean');
});

test('large errors that pass as rounding are not shown as wholly clean', async () => {
  const { report } = await run('healthy_means_with_large_errors');
  const whole = { ...report, version: 1 as const, engine: { kind: 'none' as const, reason: '' } };
  expect([report.verdict, isWhollyClean(whole)]).toEqual(['clean', false]);
});
