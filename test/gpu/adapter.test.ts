import { expect, test } from 'vitest';
import { localGpu } from '../../extension/engine/gpu/local-gpu';
import { attnscope, project, PYTHON } from '../support/cli';
import { DEVICE } from './device';
import { keep } from './runs';

test('Dawn picks the GPU that PyTorch uses, and replays rightly on it', async () => {
  const { status, stdout } = await attnscope(['doctor', '--json', '--python', PYTHON], project());
  const doctor = JSON.parse(stdout);
  keep('adapter', { ...DEVICE, ...doctor });
  expect([status, doctor.engine.kind]).toEqual([0, 'dawn']);
  expect(doctor.engine.adapter).toBe(DEVICE.name);
});

test("`local` is that GPU, with the driver's own limits", async () => {
  expect(await localGpu()).toMatchObject({
    target: `sm_${DEVICE.capability}`,
    limits: DEVICE.limits,
  });
});
