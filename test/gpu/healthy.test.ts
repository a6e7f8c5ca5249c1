/** No false alarm on CUDA, and every gradient compared. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'vitest';
import { ROOT } from '../support/files';
import { alarmsOf, checkAs, checkSource, gapsOf, onCuda, script } from './runs';

test.concurrent.for([
  ['cudnn', 28],
  ['flash', 22],
  ['efficient', 39],
  ['math', 45],
] as const)('ordinary calls on %s', async ([backend, fewest], { expect }) => {
  const { report } = await checkAs(`healthy ${backend}`, [script('backend_calls.py'), backend]);
  expect([alarmsOf(report), gapsOf(report)]).toEqual([[], []]);
  expect(new Set(report.calls.map((call) => call.backend))).toEqual(new Set([backend]));
  expect(report.calls.length).toBeGreaterThanOrEqual(fewest);
  expect(report.engine).toMatchObject({ kind: 'dawn', headsOnGpu: expect.any(Number) });
  expect(report.engine).not.toHaveProperty('incidents');
});

const ALARMING = readFileSync(join(ROOT, 'test', 'cli', 'scripts', 'healthy_calls.py'), 'utf8');

test.concurrent.for(['cudnn', 'flash', 'efficient'])(
  'calls that only look alarming, on %s where it takes them',
  async (backend, { expect }) => {
    const source = onCuda(ALARMING)
      // With CUDA's random numbers, one random mask hides everything, and is rightly warned.
      .replace('ignore[causal-alignment]', 'ignore[causal-alignment, mask-meaning]')
      .replace('FLASH_ATTENTION', `${backend.toUpperCase()}_ATTENTION`)
      .replace('sdpa_kernel(backends)', 'sdpa_kernel(backends[::-1], set_priority=True)');
    const { report } = await checkSource(`alarming ${backend}`, source);
    expect(alarmsOf(report)).toEqual([]);
    expect(report.calls.filter((call) => call.backend === backend).length).toBeGreaterThan(20);
  },
);
