/** The probe changes no bit of a run on CUDA. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'vitest';
import { ROOT, writeFiles } from '../support/files';
import { alarmsOf, checkAs, eventsOf, freshFolder, gapsOf, onCuda, python, script } from './runs';

test.concurrent("the probe's own scenarios", async ({ expect }) => {
  const source = onCuda(readFileSync(join(ROOT, 'test', 'probe', 'scenarios.py'), 'utf8'));
  const env = {
    // Otherwise merely asking whether there is a GPU spoils CUDA for every fork.
    PYTORCH_NVML_BASED_CUDA_CHECK: '1',
    PYTHONPATH: writeFiles(freshFolder('scenarios source'), { 'scenarios.py': source }),
  };
  const args = [script('run_scenarios.py')];
  const [{ report, printed }, plain] = await Promise.all([
    checkAs('scenarios', args, { env }),
    python(args, { env }),
  ]);
  const [probed, alone] = [printed, plain].map(
    (text) => JSON.parse(/^digests (.*)/m.exec(text)![1]) as Record<string, string>,
  );
  expect(probed).toEqual(alone);
  // A fused kernel lacks some things that the CPU's has, with or without the probe.
  expect(
    Object.values(alone).filter((digest) => !digest.startsWith('raised')).length,
  ).toBeGreaterThan(30);
  expect(eventsOf(report, 'probe-error')).toEqual([]);
});

test.concurrent.for([
  'hugging_face',
  'triton_kernel',
  'mixed_precision',
  'checkpointing',
  'tensor_float',
  'jagged',
])('%s trains to the same weights, and is clean', async (name, { expect }) => {
  const args = [script('training.py'), name];
  const [{ report, printed }, plain] = await Promise.all([
    checkAs(`training ${name}`, args),
    python(args),
  ]);
  expect.soft([alarmsOf(report), gapsOf(report)]).toEqual([[], []]);
  expect(printed).toContain(/digest \w+/.exec(plain)![0]);
  expect(report.coverage.skippedSteps > 0).toBe(name === 'mixed_precision');
});
