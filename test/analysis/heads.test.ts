import { appendFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { someReadingsOf } from '../../extension/analysis/pictures/heads';
import { headSummaryOf } from '../../extension/analysis/read/head-health';
import type { Capture } from '../../extension/capture/capture';
import { readHeadLog } from '../../extension/capture/head-log';
import { frameOf, type HeadReading } from '../../extension/model/head-health';
import type { CallSite, Report } from '../../extension/protocol/report';
import { nameHead } from '../../extension/text/heads';
import { rowLabelsOf } from '../../webview/map/cells';
import { scratchFolder } from '../support/files';

const scratch = scratchFolder();
afterAll(scratch.remove);

/** Three layers of four heads, measured at every tenth step. */
function captureOf(
  scoreAt: (site: number, head: number, step: number) => number | null,
  steps = 20,
) {
  const sites = [0, 1, 2].map((id) => ({ id, name: 'sdpa', watched: {} }));
  const readings = (site: number): HeadReading[] =>
    Array.from({ length: steps }, (_, at) => ({
      step: 10 * at,
      score: [0, 1, 2, 3].map((head) => scoreAt(site, head, 10 * at)),
    }));
  const log = {
    ids: new Map(sites.map((site) => [site, site.id])),
    read: () => new Map(sites.map((_, id) => [id, readings(id)])),
  };
  return { sites, calls: [], headLogs: [log] } as unknown as Capture;
}

const healthy = (step: number) => 0.5 + step / 10;
const from = (onset: number, step: number, rate: number) => Math.max(1, rate ** (step - onset));

test('the head that left the others first is named, despite a dip and a higher head', () => {
  const capture = captureOf((site, head, step) => {
    if (step > 170) return null;
    if (step === 150) return healthy(step);
    if (site === 2 && head === 1) return healthy(step) * from(60, step, 1.05);
    return healthy(step) * (site === 0 && head === 3 ? from(120, step, 1.3) : 1);
  });
  expect(headSummaryOf(capture)).toMatchObject({
    largest: { site: 0, head: 3, step: 170 },
    movedFirst: { site: 2, head: 1, before: { step: 80 }, after: { step: 90 }, followed: 1 },
  });
});

test('a head that has reached NaN still moved before one that has not', () => {
  const capture = captureOf((site, head, step) => {
    if (site === 1 && head === 2) return step < 50 ? 2 : step < 190 ? 900 : null;
    return site === 0 && head === 0 && step >= 150 ? 500 : 2;
  });
  expect(headSummaryOf(capture)?.movedFirst).toMatchObject({ site: 1, head: 2, followed: 1 });
});

test.each([
  ['scores that all grow', (_: number, __: number, step: number) => healthy(step) * 3],
  ['a head that was always large', (_: number, head: number) => (head === 0 ? 900 : 3)],
  ['one bad batch', (_: number, head: number, step: number) => (step === 90 && head ? 1e4 : 3)],
])('no head has moved with %s', (_, scoreAt) => {
  expect(headSummaryOf(captureOf(scoreAt))).not.toHaveProperty('movedFirst');
});

test.each([
  [[150, 50], undefined, 1],
  [[150, 50], 0, 1],
  [[Infinity, 50], undefined, 1],
  [[50, 50], 1, 1],
  [[50, 50], undefined, 0],
])(
  'of ranks whose head moves at %j, with a finding on %s, rank %i is named',
  (onsets, asked, named) => {
    const headLogs = onsets.flatMap((onset, rank) => {
      const own = captureOf((site, head, step) => (site + head === 0 && step >= onset ? 500 : 2));
      for (const site of own.sites) Object.assign(site, { rank, id: site.id + 3 * rank });
      return own.headLogs!;
    });
    const capture = { calls: [], headLogs } as unknown as Capture;
    expect(headSummaryOf(capture, asked)?.movedFirst).toMatchObject({
      site: 3 * named,
      after: { step: 50 },
    });
  },
);

test('heads that move together are counted', () => {
  const capture = captureOf((_, head, step) => (step < 100 ? 2 : 500 + head));
  expect(headSummaryOf(capture)?.movedFirst).toMatchObject({ head: 3, movedWithIt: 11 });
});

test('a head is not first for passing 100 a little before the others of its layer', () => {
  const capture = captureOf((site, head, step) => 1.04 ** step * (1 + site) * (head ? 1 : 1.5));
  expect(headSummaryOf(capture)?.movedFirst).toMatchObject({ site: 2, head: 0, movedWithIt: 4 });
});

test('a frame has one range for all steps, and gives grouped heads their group', () => {
  const sites = [
    [
      { step: 0, score: [1, 1, 1, 1], dk: [2, null] },
      { step: 9, score: [1, 1, 1, 1], dk: [0, 70] },
    ],
    [{ step: 5, dk: [0.5] }],
  ];
  expect(frameOf(sites, 'dk', 4)).toEqual({
    steps: [0, 5, 9],
    step: 0,
    rows: [{ step: 0, values: [2, 2, null, null] }, null],
    range: [0.5, 70],
  });
  expect(frameOf(sites, 'dk').rows.map((row) => row?.step)).toEqual([9, 5]);
});

test('a report holds some of many steps, with those that it names', () => {
  const [kept] = someReadingsOf(
    captureOf(() => 1, 60_000),
    { sites: [0, 1, 2], wanted: [10] },
  );
  const steps = kept.map(({ step }) => step);
  expect([steps.length < 35_000, steps.slice(0, 3), steps.at(-1)]).toEqual([
    true,
    [0, 10, 20],
    599_990,
  ]);
});

test('a growing log is read on from where it was, and again once it is thinned', () => {
  const file = join(scratch.path, 'heads.jsonl');
  const line = (step: number) => `{"step":${step},"site":0,"score":[${step}]}\n`;
  const read = () => readHeadLog(file).get(0)!;
  writeFileSync(file, line(0) + line(1) + line(2).slice(0, 9));
  const [first, ...others] = read();
  expect(others).toHaveLength(1);
  appendFileSync(file, line(2).slice(9) + line(3));
  expect(read()[0]).toBe(first);
  expect(read().map(({ step }) => step)).toEqual([0, 1, 2, 3]);
  writeFileSync(file, [0, 2, 4, 5, 6].map(line).join(''));
  expect(read().map(({ step }) => step)).toEqual([0, 2, 4, 5, 6]);
  appendFileSync(file, '{"step":7,"site":0,"score":["x"]}\n');
  expect(read).toThrow(/heads\.jsonl, line 6 is damaged \(score\.0/);
});

test.each([
  [
    ['transformer.h.9.attn', 'transformer.h.10.attn'],
    ['9', '10'],
  ],
  [['attn'], ['attn']],
  [
    ['encoder.block.0.layer.0.SelfAttention', 'decoder.block.0.layer.1.EncDecAttention'],
    ['enc.blo.0.lay.0.Sel', 'dec.blo.0.lay.1.Enc'],
  ],
])('the rows of %s are told apart', (modules, labels) => {
  expect(rowLabelsOf(modules.map((module) => ({ module }) as never))).toEqual(labels);
});

test.each([
  [[14, 15], 'Multihead (line 15)'],
  [[14, 14], 'Multihead (2 of 2)'],
])('layers with one name, on lines %j, are told apart', (lines, name) => {
  const calls = lines.map((line) => ({ module: 'Multihead', line })) as CallSite[];
  expect(rowLabelsOf(calls)[1]).toBe(name);
  expect(nameHead({ calls } as Report, { site: 1, head: 0 })).toBe(`${name}, head 0`);
});
