import { afterEach, describe, expect, test, vi } from 'vitest';
import { requestDawnDevice } from '../../extension/engine/gpu/dawn';
import { Replayer } from '../../extension/engine/gpu/replayer';
import type { Head } from '../../kernels/attention';
import { GpuKernels } from '../../kernels/gpu/kernels';
import { replayReference } from '../../kernels/reference';
import { type HeadShape, randomHead } from '../support/heads';
import { device, EVERY_TILING, kernelsWith, onGpu } from './adapter';
import { expectRight } from './expectations';

afterEach(() => vi.restoreAllMocks());

/** Past a size, a buffer comes back invalid, and Dawn really runs out of memory on a 137 GB texture. */
function refuseBuffersOver(bytes: number) {
  const create = device.createBuffer.bind(device);
  vi.spyOn(device, 'createBuffer').mockImplementation((descriptor) => {
    if (descriptor.size <= bytes) return create(descriptor);
    const usage = GPUTextureUsage.STORAGE_BINDING;
    device.createTexture({
      size: [2048, 2048, 2048],
      dimension: '3d',
      format: 'rgba32float',
      usage,
    });
    return create({ ...descriptor, usage: 0 });
  });
}

test.each<HeadShape>([
  { queries: 1023, keys: 1100, headDim: 111, causal: true, mask: 'holes' },
  { queries: 3, keys: 70_001, headDim: 8, valueDim: 12 },
  { queries: 70_001, keys: 3, headDim: 8, valueDim: 12 },
  { queries: 100, keys: 5000, headDim: 8, mask: 'bias', biasGradient: true, dropout: 0.1 },
])('a head of many tiles agrees: %j', async (shape) => {
  const heads = [randomHead(shape)];
  expectRight(heads, await onGpu(heads));
});

describe.each(EVERY_TILING)('%s', (_, tiling) => {
  test('merges the softmaxes of many tiles, for several heads at once', async () => {
    const shape = { queries: 1030, keys: 1090, headDim: 5, window: { before: 40, after: 40 } };
    const heads = [
      randomHead({ ...shape, mask: 'bias' }),
      randomHead({ ...shape, corner: 'bottom-right', alibiSlope: 0.1, seed: 2 }),
    ];
    expectRight(heads, await onGpu(heads, kernelsWith(tiling)));
  });
});

test('empty tiles are skipped, whatever empties them', async () => {
  const gpu = kernelsWith();
  const { tile } = gpu.pipelines.tiling;
  const side = 4 * tile;
  const dense = randomHead({ queries: side, keys: side, headDim: 4 });
  const tilesOf = async (form: Partial<Head>) => {
    const before = gpu.tilesComputed;
    await onGpu([{ ...dense, gradOut: undefined, ...form }]);
    return gpu.tilesComputed - before;
  };
  const offsets = [0, 2 * tile, side];
  const padding = new Float32Array(side).fill(-Infinity, tile);
  expect(await tilesOf({})).toBe(16);
  expect(await tilesOf({ causal: true })).toBe(10);
  expect(await tilesOf({ window: { before: 1, after: 0 } })).toBe(7);
  expect(await tilesOf({ packing: { queryOffsets: offsets, keyOffsets: offsets } })).toBe(8);
  expect(
    await tilesOf({ blocks: { queries: 2 * tile, keys: 2 * tile, visible: [0, 0, 1, 0] } }),
  ).toBe(4);
  expect(await tilesOf({ bias: { values: padding, rowStride: 0 } })).toBe(4);
});

test('replays that overlap in time do not disturb each other', async () => {
  const heads = [1, 2, 3].map((seed) => randomHead({ queries: 70, keys: 90, headDim: 12, seed }));
  expectRight(heads, (await Promise.all(heads.map((head) => kernelsWith().replay([head])))).flat());
});

describe('when memory runs out', () => {
  const gpu = new GpuKernels(device);
  const heads = [1, 2, 3].map((seed) =>
    randomHead({ queries: 201, keys: 333, headDim: 24, mask: 'bias', seed }),
  );

  test('the work is retried in smaller parts, and that is reported', async () => {
    // Room for one head's inputs, and for one of its four strips of tiles.
    refuseBuffersOver(250_000);
    expectRight(heads, await onGpu(heads, gpu));
    expect([...gpu.incidents]).toEqual([expect.stringContaining('retried in smaller parts')]);
  });

  test('the reference does what no part would fit', async () => {
    refuseBuffersOver(1000);
    expect(await gpu.replay(heads)).toEqual(heads.map((head) => replayReference(head)));
    expect([...gpu.incidents].at(-1)).toContain('replayed on the CPU');
  });
});

test('a device lost in mid-replay is reported, and the reference takes over', async () => {
  const opened = await requestDawnDevice();
  const replayer = new Replayer(opened);
  const head = randomHead({ queries: 5, keys: 9, headDim: 3 });
  vi.spyOn(opened.device.queue, 'submit').mockImplementation(() => opened.device.destroy());
  expect(await replayer.replay([head])).toEqual([replayReference(head)]);
  expect(replayer.info).toEqual({ kind: 'cpu', reason: expect.stringContaining('Dawn failed') });
});
