import { execFileSync } from 'node:child_process';
import { dirname, join } from 'node:path';
import * as fs from 'node:fs';
import { afterAll, afterEach, expect, test } from 'vitest';
import { TracedAxes } from '../../extension/analysis/read/traced-axes';
import { CaptureError } from '../../extension/capture/capture';
import { count, list } from '../../extension/capture/common-schema';
import { readCapture } from '../../extension/capture/folder';
import { parseJson } from '../../extension/capture/json';
import { LIMITS } from '../../extension/capture/limits';
import { readTensorFile } from '../../extension/capture/tensor-file';
import { scratchFolder, writeFiles } from '../support/files';
import { exercise } from './fuzz/exercise';
import { eventsOf, filesOf, slotsOf, withEvents } from './fuzz/mutations';

const FIXTURE = join(import.meta.dirname, 'fixtures', 'format-1');
const PROCESS = 'processes/1';
const [LOG, TENSORS, HISTORY, FLIGHT] = [
  ...['events.jsonl', 'call-0-0.safetensors', 'history.json', 'flight.json'],
].map((name) => `${PROCESS}/${name}`);
const original = filesOf(FIXTURE);
const scratch = scratchFolder();
afterEach(() => {
  for (const name of fs.readdirSync(scratch.path))
    fs.rmSync(join(scratch.path, name), { recursive: true });
});
afterAll(scratch.remove);

/* eslint-disable @typescript-eslint/no-explicit-any */
type Edit = (first: (name: string) => any, events: any[]) => unknown;

function copy(edit?: Edit): string {
  const events = eventsOf(original);
  edit?.((name) => events.find(({ event }) => event === name), events);
  return writeFiles(fs.mkdtempSync(join(scratch.path, 'c')), withEvents(original, events));
}

function expectRefusal(folder: string, file: string, cause: RegExp): void {
  let refusal: unknown;
  try {
    readCapture(folder);
  } catch (error) {
    refusal = error;
  }
  expect(refusal).toBeInstanceOf(CaptureError);
  expect(String(refusal)).toContain(join(folder, file));
  expect(String(refusal)).toMatch(cause);
}

/** Of every tensor of the first call, whose sizes are [2, 2, 6, 8]. */
const resized =
  (sizes: Record<number, number>): Edit =>
  (_, events) => {
    const own = events.filter((each) => (each.event === 'call' ? each.id : each.call) === 0);
    for (const [facts, key] of slotsOf(own.filter(({ event }) => event !== 'provenance'))) {
      if (key !== 'shape') continue;
      facts.strides = facts.strides.map((old: number, at: number) =>
        facts.shape[at] in sizes ? 0 : old,
      );
      facts.shape = facts.shape.map((size: number) => sizes[size] ?? size);
    }
  };

const PLACES = ['manifest.json', 'processes', PROCESS, LOG, TENSORS, HISTORY, FLIGHT];

test.each(PLACES)('a link in place of %s is refused', (name) => {
  const folder = copy();
  fs.rmSync(join(folder, name), { recursive: true, force: true });
  fs.symlinkSync(join(FIXTURE, name), join(folder, name));
  expectRefusal(folder, name, /is a symbolic link/);
});

test.each(PLACES)('a pipe in place of %s is refused', (name) => {
  const folder = copy();
  fs.rmSync(join(folder, name), { recursive: true, force: true });
  execFileSync('mkfifo', [join(folder, name)]);
  expectRefusal(folder, name, /is a pipe/);
  expect(() => readTensorFile(join(folder, name), {})).toThrow(/is a pipe/);
});

test.each([
  ['manifest.json', 2 ** 36, /limit of 4 MiB/],
  [LOG, 2 ** 36, /limit of 1,024 MiB/],
  [LOG, 2 ** 29, /line \d+, is past the limit of 16 MiB/],
  [HISTORY, 2 ** 29, /limit of 64 MiB/],
  [FLIGHT, 2 ** 29, /limit of 1 MiB/],
  [TENSORS, 600, /cut short/],
])('%s of %d bytes is refused', (name, bytes, cause) => {
  const folder = copy();
  fs.appendFileSync(join(folder, name), '');
  fs.truncateSync(join(folder, name), bytes);
  expectRefusal(folder, name, cause);
});

test.each([
  ['deep JSON', '['.repeat(1e6), 1, /lists, objects and fields/],
  ['too many lines', '', LIMITS.lines, /8,388,608 lines/],
  [
    'too many sites',
    '{"event": "site", "id": 0, "name": ""}',
    LIMITS.sites,
    /65,536 "site" events/,
  ],
])('a log with %s is refused', (_, line, times, cause) => {
  const folder = copy();
  fs.appendFileSync(join(folder, LOG), `${line}\n`.repeat(times));
  expectRefusal(folder, LOG, cause);
});

test('too many processes are refused', () => {
  const folder = copy();
  for (let pid = 0; pid < LIMITS.processes; pid++)
    fs.linkSync(join(folder, LOG), join(folder, `${PROCESS}-${pid}`));
  expectRefusal(folder, 'processes', /4,096 entries/);
});

test('a long list of wrong items is given up at the first', () => {
  let seen = 0;
  const item = count
    .overwrite((value) => (seen++, value))
    .refine((value) => value < 5, { abort: true });
  expect(() => parseJson(list(item), '[1, 9, 9, 9]', 'It')).toThrow('It is damaged (1:');
  expect(seen).toBe(2);
});

const STAGES = { event: 'triton', name: '', step: 0, target: 'sm_80', constants: {}, warps: 4 };

test.each<[string, Edit, RegExp]>([
  ['10^15 elements', resized({ 8: 1e15 }), /limit of 2\^44 elements/],
  ['10^9 elements in a few bytes', resized({ 8: 1e9 }), /out claims 24000000000 elements/],
  ['an empty axis', resized({ 8: 0 }), /has no elements/],
  [
    'one axis',
    (first) => Object.assign(first('call').tensors.q, { shape: [8], strides: [1] }),
    /fewer than two axes/,
  ],
  ['k of another width', (first) => first('call').tensors.k.shape[3]--, /shapes disagree/],
  ['a gradient of fewer samples', (first) => first('backward').tensors.dq.shape[0]--, /like q/],
  ['a mask of fewer keys', (first) => first('call').tensors.mask.shape[1]--, /broadcast/],
  ['a head past the last', (first) => (first('call').scores.largestIn = 4), /head 4 of only 4/],
  [
    'a NaN outside its tensor',
    (first) => (first('call').tensors.q.nonfinite = { nan: 1, inf: 0, first: [0, 0, 6, 0] }),
    /outside it/,
  ],
  [
    'a cut outside its call',
    (first) => (first('call').cut = { shape: [4, 4, 6, 8], sample: 4, head: 0 }),
    /cut lies outside/,
  ],
  [
    'an axis made of itself',
    (first) =>
      first('provenance').axes.map((axis: any) => (axis.parts = [{ axis: axis.id, size: 2 }])),
    /no older than itself/,
  ],
  ['10^9 stages', (_, events) => events.push({ ...STAGES, stages: 1e9 }), /stages: Too big/],
])('a call with %s is refused', (_, edit, cause) => {
  expectRefusal(copy(edit), LOG, cause);
});

test.each<[string, Edit, RegExp]>([
  ['is missing', (first) => (first('stored').tensors.q.key = 'other'), /no float32 entry "other"/],
  ['has another dtype', (first) => (first('call').tensors.v.dtype = 'float16'), /no float16 entry/],
  ['starts too late', (first) => (first('stored').tensors.q.start = 1), /q reaches outside/],
])('an entry that %s is refused', (_, edit, cause) => {
  expectRefusal(copy(edit), TENSORS, cause);
});

test('what a crash or a copy leaves behind changes nothing', async () => {
  const folder = writeFiles(copy(), {
    'processes/.DS_Store': 'x',
    'processes/._1': 'x',
    'processes/Thumbs.db': 'x',
    'processes/2/events.jsonl': '',
    [`${PROCESS}/._events.jsonl`]: 'x',
    [`${PROCESS}/call-99-0.safetensors`]: 'x',
    [HISTORY]: '',
    [FLIGHT]: '{"step": ',
  });
  fs.mkdirSync(join(folder, 'processes', '3'));
  fs.appendFileSync(join(folder, LOG), Buffer.alloc(4096));
  const link = join(dirname(folder), 'link');
  fs.symlinkSync(folder, link);
  expect((await exercise(link)).report.findings).toEqual((await exercise(FIXTURE)).report.findings);
});

test('a log that ends after any of its lines opens', () => {
  const folder = copy();
  const log = fs.readFileSync(join(folder, LOG));
  for (let end = log.length - 1; end > 0; end = log.lastIndexOf('\n', end - 1)) {
    fs.truncateSync(join(folder, LOG), end);
    const calls = log.toString('utf8', 0, end).match(/"event":"call".*\n/g) ?? [];
    expect(readCapture(folder).calls).toHaveLength(calls.length);
  }
});

test('a character that lies across two reads stays whole', () => {
  const folder = copy((_, events) => {
    for (let id = 100; id < 400; id++) events.push({ event: 'site', id, name: '語'.repeat(4000) });
  });
  const names = readCapture(folder).sites.slice(-300);
  expect(new Set(names.map(({ name }) => name))).toEqual(new Set(['語'.repeat(4000)]));
});

test('a call of 2^38 elements that was not kept is listed', async () => {
  const folder = copy((first, events) => {
    const facts = { ...first('call').tensors.q, shape: [64, 128, 131072, 256] };
    const mask = { ...facts, shape: [64, 128, 131072, 131072], strides: [0, 0, 0, 1] };
    const tensors = { q: facts, k: facts, v: facts, mask };
    events.push(
      { event: 'site', id: 99, name: 'large' },
      { ...first('call'), id: 99, site: 99, tensors },
      { event: 'return', call: 99, tensors: { out: facts } },
    );
  });
  const { report } = await exercise(folder, 'a100');
  expect(report.calls.at(-1)).toMatchObject({ name: 'large', shape: [64, 128, 131072, 256] });
});

test('a call too large to replay is reported as such', async () => {
  const folder = copy((first, events) => {
    resized({ 6: 1e6 })(first, events);
    for (const { event, call, tensors } of events)
      if (event === 'stored' && !call) delete tensors.out;
  });
  const { report } = await exercise(folder);
  expect(report.coverage.sites[0].skipped.join()).toContain('did not fit');
});

test("a flex kernel for a device that no model covers is listed as the script's own", async () => {
  const flex = { dtype: 'bf16', direction: 'forward' };
  const kernel = { ...STAGES, stages: 2, bytes: 1, target: "{'architecture': 13}", flex };
  const { overview } = await exercise(copy((_, events) => events.push(kernel)));
  expect(overview.ownKernels).toMatchObject([{ target: kernel.target }]);
});

test('axes that are mixed again and again are followed once each', () => {
  const axes: any[] = Array.from({ length: 4000 }, (_, id) => ({
    id,
    kind: id ? 'mixed' : 'data',
    parts: id ? Array(2).fill({ axis: id - 1, size: 2 }) : [],
  }));
  const traced = new TracedAxes({ event: 'provenance', call: 0, inputs: {}, axes });
  expect(traced.leavesOf([{ axis: 3999, size: 4 }])).toEqual([axes[0]]);
});
