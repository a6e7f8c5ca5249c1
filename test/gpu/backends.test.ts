import { test } from 'vitest';
import { releaseOf } from '../../extension/model/backends/releases';
import { TORCH_CHECKED } from '../../extension/model/backends/rules/torch-shared';
import { backendTable } from '../../extension/model/backends/table';
import { compare, gpuWith } from '../backends/answers';
import { generateCalls } from '../backends/calls';
import { DEVICE } from './device';
import { keep, python, script } from './runs';

const CALLS = 150;
const { capability } = DEVICE;
// A release that the table calls unknown is held to the nearest one's rules, as predictions are.
const version = releaseOf('PyTorch', DEVICE.torch, TORCH_CHECKED).number;

test.concurrent.for([21, 22, 23, 24])(
  'PyTorch picks the backends that the table does, and they run: seed %d',
  async (seed, { expect }) => {
    const questions = generateCalls(seed, CALLS, { giants: false }).map(({ call }) => {
      const { rows } = backendTable(call, gpuWith(capability), { torch: version }, 'torch');
      const passes = rows.flatMap(({ forward, backward }) => [forward, backward]);
      return { call, capability, takes: passes.map(({ state }) => state === 'takes') };
    });
    const { answers, raised } = JSON.parse(
      await python([script('ask_gpu.py')], { input: JSON.stringify(questions) }),
    );
    const result = compare('torch', questions.slice(0, answers.length), { version, answers });
    keep(`backends ${seed}`, { ...result, answers, raised });
    expect([raised.slice(0, 3), result.disagreements.slice(0, 3)]).toEqual([[], []]);
    expect(result.picks).toBeGreaterThan(CALLS / 2);
    expect(answers.join('').match(/t/g).length).toBeGreaterThan(2 * CALLS);
  },
);
