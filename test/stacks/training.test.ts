import { delimiter } from 'node:path';
import { describe, expect, test } from 'vitest';
import { ensureDeepSpeed, ensureLightning } from '../../scripts/tools/stacks';
import { lineWith, PYTHON } from '../support/cli';
import {
  ATTENTION_LINE,
  expectGradientsCompared,
  experimentsIn,
  probed,
  SCRIPTS,
  TORCHRUN,
  weightsAlone,
  weightsIn,
} from '../support/two-ranks';

const withPackages = (folder: string) => ({
  PYTHONPATH: [folder, process.env.PYTHONPATH].filter(Boolean).join(delimiter),
});
const LIGHTNING = withPackages(ensureLightning(PYTHON));
const DEEPSPEED = { ...withPackages(ensureDeepSpeed(PYTHON)), DS_ACCELERATOR: 'cpu' };

const HELD = { future: 'held', sample: 'held', gradients: 'held' };
const ZERO = { ...HELD, gradients: expect.stringContaining('trains copies') as string };
const SHARDED = { future: expect.stringContaining('sharded') as string };

interface Stack {
  name: string;
  command: (fault: string) => string[];
  env?: NodeJS.ProcessEnv;
  experiments: Record<string, string>;
}

const torch = (layout: string): Stack => ({
  name: layout,
  command: (fault) => [...TORCHRUN, 'with_torch.py', fault, layout],
  experiments: HELD,
});
const deepspeed = (stage: number, dtype: string, experiments: Stack['experiments']): Stack => ({
  name: `ZeRO-${stage} in ${dtype}`,
  command: (fault) => [...TORCHRUN, 'with_deepspeed.py', fault, String(stage), dtype],
  env: DEEPSPEED,
  experiments,
});
const lightning: Stack = {
  name: 'Lightning',
  command: (fault) => [PYTHON, 'with_lightning.py', fault],
  env: LIGHTNING,
  experiments: HELD,
};
const fabric: Stack = {
  ...lightning,
  name: 'Fabric',
  command: (fault) => [PYTHON, 'with_fabric.py', fault],
};
const [fsdp, dtensor, zero2] = [torch('fsdp'), torch('tp-dtensor'), deepspeed(2, 'fp32', ZERO)];
const zero3 = deepspeed(3, 'fp32', SHARDED);

describe.each([
  ...[fsdp, torch('fsdp-bf16'), torch('tp'), dtensor, lightning, fabric],
  ...[deepspeed(1, 'bf16', ZERO), zero2, deepspeed(2, 'fp16', ZERO), zero3],
])('$name', ({ name, command, env, experiments }) => {
  test('a healthy run is clean, and its weights are those of a run with no probe', async () => {
    const alone = await weightsAlone(command('none'), env);
    for (const mode of ['check', 'watch']) {
      const { status, report, stderr } = await probed([mode], command('none'), env);
      expect([status, report.problem, report.findings]).toEqual([0, undefined, []]);
      expect(report.coverage.steps).toBe(6);
      expect(report.coverage.skippedSteps > 0).toBe(name.includes('fp16'));
      expectGradientsCompared(report);
      // Only the LightningModule's own attribute comes before the layer's name, and no wrapper's.
      for (const { module } of report.calls) expect(module).toMatch(/^(model\.)?blocks\.[01]$/);
      expect(weightsIn(stderr)).toEqual(alone);
      if (mode === 'check') expect(experimentsIn(report)).toMatchObject(experiments);
    }
  });
});

describe.each([fsdp, torch('tp'), dtensor, lightning, fabric, zero2, zero3])(
  '$name',
  ({ name, command, env }) => {
    test.each(['check', 'watch'])('%s names the line and rank of a fault', async (mode) => {
      const fault = name === dtensor.name ? 'overflow' : 'scores';
      const { status, report } = await probed([mode], command(fault), env);
      expect([status, report.problem]).toEqual([1, undefined]);
      expect(report.findings).toMatchObject([
        { code: 'logit-range', line: ATTENTION_LINE, evidence: { rank: 1, step: 4 } },
      ]);
    });
  },
);

test.each([fsdp, torch('tp'), dtensor, lightning, zero2])(
  '$name: a leak is found',
  async ({ command, env }) => {
    const { report } = await probed(['check'], command('leak'), env);
    expect(report.findings).toMatchObject([
      { code: 'leak', line: ATTENTION_LINE, fix: { verified: true } },
    ]);
  },
);

test.each([fsdp, torch('tp'), lightning])(
  '$name: a cut gradient is found',
  async ({ command, env }) => {
    const { report } = await probed(['check'], command('cut'), env);
    expect(report.findings).toMatchObject([
      { code: 'no-gradient', line: lineWith(SCRIPTS['model.py'], '# cuts') },
    ]);
  },
);

test.each([
  ['its steps', 'none', ['finalized success', 'finalized success']],
  ['NaN', 'scores', ['finalized failed', 'finalized failed', 'on_exception', 'on_exception']],
])("Lightning's logger is told the truth about a stop for %s", async (_, fault, told) => {
  const { stderr } = await probed(['check', '--steps=5'], lightning.command(fault), LIGHTNING);
  expect(stderr).not.toContain('weights 0');
  expect(stderr.match(/finalized \w+|on_exception/g)?.sort()).toEqual(told);
});
