/** The probe changes no bit of a run on CUDA. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'vitest';
import { ROOT } from '../support/files';
import { alarmsOf, checkAs, checkSource, eventsOf, gapsOf, onCuda, python, script } from './runs';

test.concurrent("the probe's own scenarios", async ({ expect }) => {
  const source = onCuda(readFileSync(join(ROOT, 'test', 'probe', 'scenarios.py'), 'utf8')).replace(
    'torch.get_rng_state()',
    'torch.get_rng_state(), torch.cuda.get_rng_state()',
  );
  const { report, printed } = await checkSource('scenarios', source);
  const plain = await python([join(report.capture!, '..', 'train.py')]);
  expect(JSON.parse(/^\{".*/m.exec(printed)![0])).toEqual(JSON.parse(plain));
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
