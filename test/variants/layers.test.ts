import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import { folded } from '../../extension/analysis/report/layers';
import { describeLayer } from '../../extension/text/experiments';
import { referenceKernels } from '../../kernels/reference';
import { scratchFolder } from '../support/files';
import { captureOfFork, type Fork } from '../support/forks';
import { runInForks } from './run';

const scratch = scratchFolder();
afterAll(scratch.remove);
const source = readFileSync(join(import.meta.dirname, 'layers.py'), 'utf8');
const scripts = [...source.matchAll(/^def (\w+)\(\):\n +"""(.*)"""/gm)].map((match) =>
  match.slice(1),
);

let ran: Record<string, Fork> = {};
beforeAll(async () => {
  ({ ran } = await runInForks(['layers'], scratch.path));
});

test.each(scripts)('%s', async (name, line) => {
  const capture = captureOfFork(scratch.path, name, ran[`layers.${name}`]);
  const { report } = await diagnose(capture, {
    kernels: referenceKernels,
    now: () => 0,
    budgetMs: 1,
  });
  expect(report.coverage.layers!.map(describeLayer)).toEqual([line]);
});

test('names are folded by their runs of numbers', () => {
  expect(folded([0, 1, 2, 5, 10, 11].map((at) => `h.${at}.attn1`))).toBe('h.{0-2, 5, 10-11}.attn1');
});
