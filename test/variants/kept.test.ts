import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import { pictureOf } from '../../extension/analysis/pictures/gradients';
import { CallReader } from '../../extension/analysis/read/call-reader';
import type { Capture } from '../../extension/capture/capture';
import { AlignedCalls } from '../../extension/compare-runs/aligned';
import { changesIn } from '../../extension/compare-runs/changes';
import type { Diagnosis } from '../../extension/protocol/engine-messages';
import { verdictOn } from '../../extension/text/site-verdict';
import { referenceKernels } from '../../kernels/reference';
import { runsOf } from '../support/runs';

const script = join(import.meta.dirname, 'kept.py');
const run = runsOf(script, {});
const FIRST = { sample: 0, head: 0 };

/** On a clock where each head that is replayed takes a millisecond. */
function diagnoseWithin(capture: Capture, budgetMs: number) {
  let time = 0;
  const replay: typeof referenceKernels.replay = (heads) => {
    time += heads.length;
    return referenceKernels.replay(heads);
  };
  return diagnose(capture, { kernels: { ...referenceKernels, replay }, now: () => time, budgetMs });
}

test('a dK that is wrong only at the eleventh of twelve lengths is found', async () => {
  const { findings, coverage } = (await run('faulty_at_one_length_of_twelve')).report;
  expect(findings).toMatchObject([{ code: 'wrong-gradient', evidence: { call: 10 } }]);
  expect(coverage.sites[0].shapes).toEqual({ compared: 12, seen: 12 });
});

test('shapes that the time leaves out are named, and counted on the lens', async () => {
  const { capture } = await run('healthy_at_twelve_lengths');
  const diagnosis = await diagnoseWithin(capture, 10);
  const { coverage, calls } = diagnosis.report;
  expect(coverage.sites[0].skipped).toContain(
    "2 of 12 shapes were not compared, since the replay's time ran out: q of [1, 2, 33, 8] and [1, 2, 34, 8]",
  );
  expect(verdictOn(calls, diagnosis as Diagnosis).text).toMatch(
    / 10 of 12 calls, 10 of 12 shapes and 10 of 20 heads$/,
  );
});

test('time that small calls leave goes to a large one before them', async () => {
  const { capture } = await run('healthy_large_call_before_small_ones');
  const [large] = (await diagnoseWithin(capture, 40)).report.coverage.sites;
  expect(large).toMatchObject({ headsCompared: 32, skipped: [] });
});

test('where the true gradient is zero, its measured error is still given', async () => {
  const { capture, report } = await run('healthy_one_key');
  const reader = new CallReader(capture.calls[0], capture.source);
  const errors = [0, 1, 2].flatMap((sample) =>
    [0, 1].map((head) => {
      const [dq, dk, dv] = (['dq', 'dk', 'gradOut'] as const).map((role) =>
        Math.hypot(...reader.matrix(role, { sample, head })),
      );
      return Math.hypot(dq, dk) / dv;
    }),
  );
  expect(report.verdict).toBe('clean');
  expect(report.coverage.sites[0].largestError! / Math.max(...errors)).toBeCloseTo(1, 1);
  const { dq } = (await pictureOf(capture, { call: 0, ...FIRST }, referenceKernels)).gradients;
  expect(dq?.norms).toEqual({
    replay: 0,
    error: expect.closeTo(Math.hypot(...reader.matrix('dq', FIRST)), 10),
  });
});

test('a backward that raised has no gradient norm', async () => {
  const { overview } = await run('unexplained_backward_that_raises');
  expect(overview.history[0].map(({ gradientNorm }) => gradientNorm)).toEqual([
    expect.any(Number),
    undefined,
  ]);
});

test('NaN in a mask is not called hidden', async () => {
  const [a, b] = [await run('healthy_mask'), await run('faulty_mask_with_nan')];
  const pair = new AlignedCalls([a.capture.calls[0], b.capture.calls[0]], [a.capture, b.capture]);
  expect(changesIn(pair, 0).meaning).toEqual([
    "In this head, B's mask is NaN on 2 scores where A's is not.",
  ]);
});

const tokensIn = ({ calls, source }: Capture) => [
  ...new CallReader(calls.at(-1)!, source).matrix('tokens', FIRST),
];

function holdsSecret({ path }: Capture): boolean {
  const folder = join(path, 'processes', '1');
  return readdirSync(folder).some((name) =>
    [Float32Array, Float64Array].some((kind) =>
      readFileSync(join(folder, name)).includes(Buffer.from(kind.of(12345).buffer)),
    ),
  );
}

describe('raw inputs', () => {
  const runWithTokens = runsOf(script, { ATTNSCOPE_TOKENS: '1' });

  test('only their padding is kept, which names the same fault', async () => {
    const [plain, asked] = await Promise.all(
      [run, runWithTokens].map((each) => each('faulty_mask_of_other_ids')),
    );
    expect(tokensIn(plain.capture)).toEqual([
      0, 1, 2, 3, 4, 5, 6, 7, 8, -1, -1, -1, 12, 13, -1, -1, -1, -1,
    ]);
    expect(tokensIn(asked.capture).slice(0, 6)).toEqual([71, 13, 58, 13, 29, 44]);
    expect(plain.report.findings).toMatchObject([{ code: 'mask-meaning' }]);
    expect(plain.report.findings).toEqual(asked.report.findings);
  });

  test('raw features are in no file, nor between the rows of q', async () => {
    expect(holdsSecret((await run('healthy_features_beside_q')).capture)).toBe(false);
    expect(holdsSecret((await runWithTokens('healthy_features_beside_q')).capture)).toBe(true);
  });
});
