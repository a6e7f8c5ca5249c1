import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { findGpu, gpuOfDevice, withLimits } from '../../extension/model/gpus';
import { occupancyOf } from '../../extension/model/tiles/occupancy';
import { describeOccupancy } from '../../extension/text/tiles/describe';

const gpu = (name: string) => findGpu(name)!;

test("it equals NVIDIA's occupancy header on every row", () => {
  const text = readFileSync(join(import.meta.dirname, '..', 'tiles', 'occupancy.csv'), 'utf8');
  const rows = text.trim().split(/\r?\n/).slice(1);
  expect(rows).toHaveLength(160);
  const ours = rows.map((row) => {
    const [target, threads, registers, bytes] = row.split(',');
    const block = { warps: +threads / 32, registers: +registers, sharedBytes: +bytes };
    const { blocks, limitedBy, allowedBy } = occupancyOf(block, gpu(target));
    return [
      ...[target, threads, registers, bytes, blocks, limitedBy.join('+').replace(' ', '_')],
      ...[allowedBy.warps, allowedBy.registers, allowedBy['shared memory'], allowedBy.blocks],
    ].join();
  });
  expect(ours).toEqual(rows);
});

test('without registers it is an upper bound, and says so', () => {
  const block = { warps: 8, sharedBytes: 49_152 };
  const [bound, exact] = [block, { ...block, registers: 255 }].map((each) =>
    occupancyOf(each, gpu('a100')),
  );
  expect(describeOccupancy(bound)).toBe(
    'at most 3 blocks and 24 of 64 warps per SM, limited by shared memory (an upper bound: the registers are unknown)',
  );
  expect(describeOccupancy(exact)).toBe('1 block and 8 of 64 warps per SM, limited by registers');
});

test("AMD's waves have 64 lanes, and each of four SIMDs has 512 registers a lane", () => {
  const { allowedBy } = occupancyOf(
    { warps: 4, sharedBytes: 16_385, registers: 129 },
    gpu('mi300x'),
  );
  expect(allowedBy).toEqual({ warps: 8, registers: 3, 'shared memory': 3, blocks: 16 });
});

test('of the two limits on shared memory, one that is not given follows the other', () => {
  const shared = (given: object) => {
    const { sharedPerBlock, sharedPerSm } = withLimits(gpu('a100'), 'mine', given).limits;
    return [sharedPerBlock, sharedPerSm];
  };
  expect(shared({ sharedPerBlock: 49_152 })).toEqual([49_152, 50_176]);
  expect(shared({ sharedPerSm: 65_536 })).toEqual([64_512, 65_536]);
  expect(shared({ sharedPerBlock: 49_152, sharedPerSm: 100_000 })).toEqual([49_152, 100_000]);
  expect(shared({ warpsPerSm: 48 })).toEqual([166_912, 167_936]);
});

test("a card that is not in the table takes its target's limits", () => {
  const card = gpuOfDevice({ name: 'NVIDIA RTX A6000', target: 'sm_86' });
  expect([card?.name, card?.limits.sharedPerBlock]).toEqual(['RTX A6000', 101_376]);
  expect(gpuOfDevice({ name: 'Quadro P400', target: 'sm_61' })).toBeUndefined();
});

test.each([
  ['NVIDIA GeForce RTX 4090', 'RTX 4090', 'sm_89'],
  ['NVIDIA A100-SXM4-80GB', 'A100', 'sm_80'],
  ['NVIDIA H100 80GB HBM3', 'H100', 'sm_90'],
  ['Tesla T4', 'T4', 'sm_75'],
  ['AMD Instinct MI300X', 'MI300X', 'gfx942'],
  ['NVIDIA A10G', 'A10G', 'sm_86'],
  ['l40s', 'L40S', 'sm_89'],
  ['3080 ti', '3080 TI', 'sm_86'],
])('%s is %s', (typed, name, target) => {
  expect(findGpu(typed)).toMatchObject({ name, target });
});
