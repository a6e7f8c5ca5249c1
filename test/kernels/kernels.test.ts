import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import { requestDawnDevice } from '../../extension/engine/dawn';
import { Replayer } from '../../extension/engine/replayer';
import type { Head } from '../../kernels/attention';
import { GpuKernels } from '../../kernels/gpu';
import { replayReference } from '../../kernels/reference';
import { fromEnvironment } from '../support/files';
import { type HeadShape, randomHead, resultsOf, worstError } from '../support/heads';

const FLOAT32_TOLERANCE = 5e-6;

const SHAPES: HeadShape[] = [
  { queries: 1, keys: 1, headDim: 1 },
  { queries: 97, keys: 113, headDim: 40 },
  { queries: 113, keys: 97, headDim: 40, causal: true },
  { queries: 65, keys: 130, headDim: 59, valueDim: 7, mask: 'bias', causal: true },
  { queries: 33, keys: 70, headDim: 111, mask: 'holes' },
  { queries: 70, keys: 33, headDim: 40, mask: 'padding' },
  { queries: 24, keys: 24, headDim: 40, mask: 'lowest' },
  { queries: 9, keys: 150, headDim: 512 },
];

let gpu: GpuKernels;
let fromTorch: Record<string, number[]>[];

beforeAll(async () => {
  const { device, adapter } = await requestDawnDevice();
  console.log(`Dawn on ${adapter}`);
  gpu = await GpuKernels.compile(device);
  const input = JSON.stringify(SHAPES.map(randomHead), (_, value) =>
    ArrayBuffer.isView(value) ? Array.from(value as Float32Array) : value,
  );
  const script = join(import.meta.dirname, 'torch_float64.py');
  fromTorch = JSON.parse(
    execFileSync(fromEnvironment('ATTNSCOPE_PYTHON'), [script], {
      input,
      maxBuffer: 2 ** 28,
    }).toString(),
  );
});

async function onGpu(head: Head) {
  const before = gpu.headsOnGpu;
  const replay = await gpu.replay(head);
  expect(gpu.headsOnGpu).toBe(before + 1);
  return replay;
}

async function errorOnGpu(head: Head) {
  return worstError(resultsOf(await onGpu(head)), resultsOf(replayReference(head)));
}

describe.each(SHAPES.map((shape, index) => [JSON.stringify(shape), shape, index] as const))(
  '%s',
  (_, shape, index) => {
    test("the reference equals PyTorch's float64", () => {
      expect(
        worstError(resultsOf(replayReference(randomHead(shape))), fromTorch[index]),
      ).toBeLessThan(1e-13);
    });

    test("the WGSL kernels equal PyTorch's float64", async () => {
      expect(worstError(resultsOf(await onGpu(randomHead(shape))), fromTorch[index])).toBeLessThan(
        FLOAT32_TOLERANCE,
      );
    });
  },
);

test('any lengths, masks and causality agree with the reference', async () => {
  const shapes = fc.record({
    queries: fc.integer({ min: 1, max: 200 }),
    keys: fc.integer({ min: 1, max: 200 }),
    headDim: fc.integer({ min: 1, max: 80 }),
    valueDim: fc.integer({ min: 1, max: 80 }),
    causal: fc.boolean(),
    mask: fc.constantFrom('none', 'bias', 'holes', 'padding', 'lowest'),
    seed: fc.nat(1000),
  });
  const agrees = fc.asyncProperty(shapes, async (shape) => {
    expect(await errorOnGpu(randomHead(shape))).toBeLessThan(FLOAT32_TOLERANCE);
  });
  await fc.assert(agrees, { seed: 7, numRuns: 80 });
});

test.each<HeadShape>([
  { queries: 1023, keys: 1100, headDim: 111, causal: true, mask: 'holes' },
  { queries: 260, keys: 300, headDim: 1024 },
  { queries: 3, keys: 70_001, headDim: 8, valueDim: 12 },
  { queries: 70_001, keys: 3, headDim: 8, valueDim: 12 },
  { queries: 300, keys: 20_000, headDim: 8, valueDim: 12, mask: 'bias' },
])('a head split over many dispatches agrees: %j', async (shape) => {
  expect(await errorOnGpu(randomHead(shape))).toBeLessThan(FLOAT32_TOLERANCE);
});

test.each([1e4, 1e12])(
  'backward rebuilds the weights when q and k are scaled by %d',
  async (size) => {
    const head = randomHead({ queries: 70, keys: 90, headDim: 40, mask: 'bias' });
    expect(
      await errorOnGpu({ ...head, q: head.q.map((x) => x * size), k: head.k.map((x) => x * size) }),
    ).toBeLessThan(FLOAT32_TOLERANCE);
  },
);

test('tied scores of 4e8 keep their row sum', async () => {
  const head = randomHead({ queries: 5, keys: 32, headDim: 40 });
  const { rowSum, gradients } = await onGpu({
    ...head,
    q: head.q.map(() => 8000),
    k: head.k.map(() => 8000),
  });
  expect([...rowSum]).toEqual([32, 32, 32, 32, 32]);
  expect(gradients!.dv[0]).toBeCloseTo(
    [0, 40, 80, 120, 160].reduce((sum, at) => sum + head.gradOut![at], 0) / 32,
    6,
  );
});

test('a forward pass alone gives no gradients', async () => {
  const head = randomHead(SHAPES[1]);
  const forward = await onGpu({ ...head, gradOut: undefined });
  expect(forward.gradients).toBeUndefined();
  expect(forward.out).toEqual((await onGpu(head)).out);
});

test.each([NaN, Infinity, 1e36])('a head holding %d never reaches a shader', async (value) => {
  const head = randomHead(SHAPES[1]);
  head.k[3] = value;
  const before = gpu.headsOnGpu;
  expect(await gpu.replay(head)).toEqual(replayReference(head));
  expect(gpu.headsOnGpu).toBe(before);
});

test('a lost device is reported, and the reference takes over', async () => {
  const opened = await requestDawnDevice();
  const replayer = new Replayer(opened);
  const head = randomHead(SHAPES[0]);
  await replayer.compiled;
  opened.device.destroy();
  expect(await replayer.replay(head)).toEqual(replayReference(head));
  expect(replayer.info).toEqual({ kind: 'cpu', reason: expect.stringContaining('Dawn failed') });
});
