import { appendFileSync, cpSync, readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import { CaptureError } from '../../extension/capture/capture';
import { readCapture } from '../../extension/capture/folder';
import { referenceKernels } from '../../kernels/reference';
import { scratchFolder } from '../support/files';

const FIXTURE = join(import.meta.dirname, 'fixtures', 'format-1');
const EVENTS = 'processes/1/events.jsonl';
const scratch = scratchFolder();
afterAll(scratch.remove);

const reportOn = async (path: string) =>
  (await diagnose(readCapture(path), { kernels: referenceKernels, now: () => 0, budgetMs: 1 }))
    .report;

let copies = 0;
function changed(file: string, change: (path: string) => void): string {
  const copy = join(scratch.path, String(copies++));
  cpSync(FIXTURE, copy, { recursive: true });
  change(join(copy, file));
  return copy;
}
const replacing = (from: string | RegExp, to: string) => (path: string) =>
  writeFileSync(path, readFileSync(path, 'utf8').replace(from, to));

test('format 1 opens whole, in every dtype', async () => {
  const { findings, coverage, calls } = await reportOn(FIXTURE);
  expect(findings).toMatchObject([
    { code: 'masked-row', line: 17, evidence: { step: 0, row: 4 } },
    { code: 'wrong-gradient', line: 33, message: expect.stringContaining('factor of 2') },
    { code: 'nonfinite-grad', line: 39, evidence: { step: 8 } },
    { code: 'mask-meaning', line: 35 },
    { code: 'nested-offsets', line: 37, message: expect.stringContaining('max_seqlen is 3') },
    { code: 'bias-alignment', line: 19 },
  ]);
  expect(calls.map(({ count }) => count)).toEqual([4, 1, 1, 1, 1, 1]);
  expect(coverage.sites[1]).toMatchObject({ compared: 'gradients', skipped: [] });
  expect(coverage.sites[0]).toMatchObject({ callsCompared: 4, headsCompared: 16 });
});

test('a watch of two ranks in format 1 opens whole', async () => {
  const { findings, coverage, problem } = await reportOn(`${FIXTURE}-watch`);
  expect([problem, findings]).toMatchObject([
    undefined,
    [{ code: 'logit-range', evidence: { step: 8, rank: 1, receivedBy: [0], sample: 2, head: 1 } }],
  ]);
  expect(coverage).toMatchObject({
    steps: 10,
    skippedSteps: 1,
    stoppedAt: 'nonfinite',
    watched: true,
    ranks: [0, 1],
    compiled: 'compared',
    redirected: expect.arrayContaining(['process-group']),
  });
});

test.each([
  [
    'format-2',
    [5, 0, 1, 1],
    [{ code: 'leak', line: 41, evidence: { kind: 'future' }, fix: { verified: true } }],
  ],
  ['format-2-watch', [5, 1, 1], []],
])('%s opens whole', async (name, counts, warnings) => {
  const { findings, coverage, calls, problem } = await reportOn(join(FIXTURE, '..', name));
  expect(findings).toMatchObject([
    { code: 'nonfinite-input', line: 25, evidence: { test: '__main__.Attention.test_nan' } },
    ...warnings,
  ]);
  expect(calls.map(({ count }) => count)).toEqual(counts);
  expect(coverage).toMatchObject({ steps: 7, tests: 3, turnedOff: ['lines'] });
  expect(coverage.notes).toContain(
    'This PyTorch has no torch.a_name_that_is_gone, so operations in the backward pass have no line.',
  );
  expect(problem?.message).toContain('test_nan failed with AssertionError');
});

test('without a name that recording needs, the probe has failed', async () => {
  const missing = '{"event": "missing", "path": "torch.Tensor._version", "feature": "recording"}';
  const { problem } = await reportOn(changed(EVENTS, replacing('\n', `\n${missing}\n`)));
  expect(problem).toMatchObject({
    code: 'probe-failed',
    message: 'This PyTorch has no torch.Tensor._version, so no attention was recorded.',
  });
});

test('a model of the backend that ran makes the error that was measured', async () => {
  const { figures } = (await reportOn(FIXTURE)).findings[0].evidence;
  const [measured, modelled] = ['against float64', 'model of the cpu-flash'].map((words) =>
    Number(figures.find(({ label }) => label.includes(words))!.value),
  );
  expect(modelled / measured).toBeCloseTo(1, 4);
});

test.each([
  ['a last line cut off by a crash', (path: string) => appendFileSync(path, '{"event": "ca')],
  ['Windows line endings', replacing(/\n/g, '\r\n')],
  ['a byte-order mark', replacing(/^/, '\ufeff')],
  ['a field from a later release', replacing(/"event": "step"/g, '"event": "step", "later": 1')],
])('%s changes nothing', async (_, change) => {
  expect((await reportOn(changed(EVENTS, change))).findings).toEqual(
    (await reportOn(FIXTURE)).findings,
  );
});

test.each([
  ['a newer format', 'manifest.json', replacing('"version": 1', '"version": 99'), /format 99/],
  ['a damaged line', EVENTS, replacing('"causal"', 'causal'), /line \d+ is damaged/],
  ['a file outside the folder', EVENTS, replacing('"call-0-0', '"../call-0-0'), /damaged \(file/],
  [
    'strides past the storage',
    EVENTS,
    replacing('"strides": [288', '"strides": [9000'),
    /reaches outside/,
  ],
  [
    'items without sizes',
    EVENTS,
    replacing('"sizes": [2, 4]', '"sizes": [2]'),
    /one size per item/,
  ],
  [
    'shapes that disagree',
    EVENTS,
    replacing(/("dq": \{"dtype": "float32", "shape": \[2, 2, )6/, '$15'),
    /shapes/,
  ],
  [
    'a truncated tensor file',
    'processes/1/call-0-0.safetensors',
    (path: string) => truncateSync(path, 600),
    /cut short/,
  ],
])('%s is refused', async (_, file, change, message) => {
  const opening = reportOn(changed(file, change));
  await expect(opening).rejects.toThrow(CaptureError);
  await expect(opening).rejects.toThrow(message);
});
