/** Runs of the real Inductor and Triton, as test/tiles/record-failures.ts recorded them. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import { readCapture, writeManifest } from '../../extension/capture/folder';
import { findGpu } from '../../extension/model/gpus';
import { referenceKernels } from '../../kernels/reference';
import { ROOT, scratchFolder, writeFiles } from '../support/files';

const scratch = scratchFolder();
afterAll(scratch.remove);

async function reportOn(name: string, { gpu = '', edit = (events: string) => events } = {}) {
  const events = edit(
    readFileSync(join(ROOT, 'test', 'tiles', 'recorded', `${name}.jsonl`), 'utf8'),
  );
  const folder = writeFiles(join(scratch.path, name), { 'processes/1/events.jsonl': events });
  const code = Number(events.includes('"end", "exception"'));
  writeManifest(folder, { command: ['python'], cwd: '.', exit: { code, signal: null } });
  const options = { kernels: referenceKernels, now: () => 0, budgetMs: 1, gpu: findGpu(gpu) };
  return (await diagnose(readCapture(folder), options)).report;
}

test.each([
  [
    '2.5.1-sm_89-128-alone',
    'shared-memory',
    /backward's 64×128.* 131,074 .*compiler's own.* 101,376/,
  ],
  [
    '2.6.0-sm_80-128-alone',
    'no-kernel-config',
    /backward .*8 warps.*Shared memory is not the cause/,
  ],
  [
    '2.6.0-sm_80-128-model',
    'no-kernel-config',
    /backward .*8 warps.*Shared memory is not the cause/,
  ],
  ['2.8.0-sm_80-64-alone', 'no-kernel-config', /BLOCK_N1=32 must be a multiple of BLOCK_M1=64/],
  ['2.10.0-sm_89-256-model', 'shared-memory', /forward's 32×64.* 151,552 .*compiler's own/],
  ['2.14.1-sm_89-256-alone', 'shared-memory', /backward's 64×64 tiles, 1 stage.* 114,688 /],
])('%s is %s', async (name, code, message) => {
  const { findings, problem, coverage } = await reportOn(name);
  expect([problem, coverage.steps <= 1]).toEqual([undefined, true]);
  expect(findings).toMatchObject([
    { code, severity: 'error', file: 'train_on_mock.py', message: expect.stringMatching(message) },
  ]);
});

test('a kernel that loaded with one stage in place of three is a note, and no prediction', async () => {
  const { findings } = await reportOn('2.16.0-sm_89-192-alone');
  expect(findings).toMatchObject([{ code: 'shared-memory', severity: 'note' }]);
  expect([findings[0].title, findings[0].predicted]).toEqual([
    expect.stringContaining('forward loses its pipelining'),
    undefined,
  ]);
});

test("with no kernel in the capture, the error's own figures stand", async () => {
  const edit = (events: string) =>
    events.replace(/^\{"event": "triton".*\n/gm, '').replaceAll('131074', '140000');
  const { findings } = await reportOn('2.5.1-sm_89-128-alone', { edit });
  expect(findings[0].message).toMatch(/backward's 64×128.* 140,000 .*compiler's own/);
});

test('on a GPU that is not in the table, the error is still explained', async () => {
  const edit = (events: string) => events.replaceAll('sm_89', 'sm_87');
  const { findings } = await reportOn('2.5.1-sm_89-128-alone', { edit });
  expect(findings).toMatchObject([
    { code: 'shared-memory', message: expect.stringContaining('131,074') },
  ]);
});

test('no choices where no rule expects that is not put down to a rule', async () => {
  const edit = (events: string) => events.replace('"version": "2.6.0', '"version": "2.7.1');
  const { findings } = await reportOn('2.6.0-sm_80-128-alone', { edit });
  expect(findings[0].message).toContain('no known rule says why');
});
