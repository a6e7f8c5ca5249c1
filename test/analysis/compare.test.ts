import { join } from 'node:path';
import { expect, test } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import type { HeadGroup } from '../../extension/analysis/read/head-group';
import { confirm, confirmWorstRows, screen } from '../../extension/analysis/replay/compare';
import { faultOf } from '../../extension/analysis/replay/fault';
import { FAULT_RULES } from '../../extension/analysis/rules';
import type { Context } from '../../extension/analysis/rules/rule';
import { readCapture } from '../../extension/capture/folder';
import type { Head, Kernels } from '../../kernels/attention';
import { referenceKernels, replayReference } from '../../kernels/reference';
import { randomHead, RESULTS, resultsOf } from '../support/heads';

const capture = () => readCapture(join(import.meta.dirname, '../capture/fixtures/format-1'));

function headGroupOf(
  head: Head,
  spoil: (results: ReturnType<typeof resultsOf>) => void,
): HeadGroup {
  const results = resultsOf(replayReference(head));
  spoil(results);
  return {
    dtype: 'float32',
    heads: [{ index: { sample: 0, head: 0 }, head }],
    results: RESULTS.map((role) => ({
      role,
      members: [0],
      columns: head.headDim,
      measured: results[role],
    })),
  };
}

test.each([
  [1.00005, 'agrees'],
  [1.0005, 'wrong'],
])('dK off by a factor of %d %s in float32', (factor, state) => {
  const headGroup = headGroupOf(
    randomHead({ queries: 30, keys: 30, headDim: 8 }),
    (results) => (results.dk = results.dk.map((x) => x * factor)),
  );
  expect(confirm(headGroup).measures.map((measure) => measure.state)).toEqual([
    'agrees',
    'agrees',
    state,
    'agrees',
  ]);
});

test('the error that float32 scores cause by themselves is no fault', () => {
  const base = randomHead({ queries: 30, keys: 30, headDim: 8 });
  const head = { ...base, q: base.q.map((x) => x / 100 + 1), k: base.k.map((x) => x + 3e5) };
  const { measures } = confirm(
    headGroupOf(head, (results) =>
      Object.assign(results, resultsOf(replayReference(head, 'float32'))),
    ),
  );
  expect(measures[3].error).toBeGreaterThan(1e-2);
  expect(measures.map(({ state }) => state)).toEqual(['agrees', 'agrees', 'agrees', 'agrees']);
});

test('a long head is confirmed on its worst rows, numbered as in the call', async () => {
  const headGroup = headGroupOf(
    randomHead({ queries: 300, keys: 300, headDim: 8, causal: true, mask: 'bias' }),
    ({ dq }) => dq.fill(9, 8 * 211, 8 * 212),
  );
  const confirmed = confirmWorstRows(await screen(headGroup, referenceKernels))!;
  expect(confirmed.measures.map(({ role, state }) => [role, state])).toEqual([
    ['out', 'agrees'],
    ['dq', 'wrong'],
  ]);
  expect(faultOf(capture().calls[0], confirmed, confirmed.measures[1]).row).toBe(211);
});

test('a backend that gives NaN for a row of -Infinity is a masked row', async () => {
  const headGroup = headGroupOf(
    randomHead({ queries: 5, keys: 30, headDim: 8, mask: 'holes' }),
    ({ out }) => out.fill(NaN, 8 * 3, 8 * 4),
  );
  const comparison = await screen(headGroup, referenceKernels);
  const fault = faultOf(capture().calls[0], comparison, comparison.measures[0]);
  const faults = [
    { all: [fault], first: fault, worst: fault, onsetKnown: true, capture: capture() },
  ];
  const [found] = FAULT_RULES.flatMap((rule) => rule({ faults } as Context));
  expect([fault.row, found.code]).toEqual([3, 'masked-row']);
});

test('kernels that miscompute accuse nobody', async () => {
  const broken: Kernels = {
    ...referenceKernels,
    replay: async (heads) =>
      heads.map((head) => replayReference({ ...head, scale: 2 * head.scale })),
  };
  const findingsOn = async (kernels: Kernels) =>
    (await diagnose(capture(), { kernels, now: () => 0, budgetMs: 1 })).report.findings;
  expect(await findingsOn(broken)).toEqual(await findingsOn(referenceKernels));
});

test('with no time left the riskiest head is still compared, and coverage says so', async () => {
  const { report } = await diagnose(capture(), {
    kernels: referenceKernels,
    now: () => 0,
    budgetMs: 0,
  });
  expect(report.findings[0].code).toBe('masked-row');
  expect(report.coverage.sites[0].skipped).toEqual([expect.stringMatching(/^[45] of 16 heads/)]);
});
