import { afterEach, describe, expect, test, vi } from 'vitest';
import type { Head, Replay } from '../../kernels/attention';
import { replayReference } from '../../kernels/reference';
import { type HeadShape, randomHead, resultsOf } from '../support/heads';
import { device, EVERY_TILING, kernelsWith, onGpu } from './adapter';
import { expectRight } from './expectations';

afterEach(() => vi.restoreAllMocks());

const MIXED: HeadShape[] = [
  { queries: 1, keys: 1, headDim: 8 },
  { queries: 129, keys: 65, headDim: 24, valueDim: 59, causal: true, scale: -0.2 },
  { queries: 17, keys: 130, headDim: 256, valueDim: 40, mask: 'bias', softCap: 5 },
  { queries: 70, keys: 70, headDim: 59, window: { before: 3, after: 0 }, dropout: 0.25 },
  {
    queries: 90,
    keys: 33,
    headDim: 65,
    packing: { queryOffsets: [0, 20, 90], keyOffsets: [0, 30, 33] },
  },
];

test('heads of different shapes go in one submission, with one read-back', async () => {
  const heads = MIXED.map(randomHead);
  const submit = vi.spyOn(device.queue, 'submit');
  const map = vi.spyOn(GPUBuffer.prototype, 'mapAsync');
  expectRight(heads, await onGpu(heads));
  expect([submit.mock.calls.length, map.mock.calls.length]).toEqual([1, 1]);
});

test('after one replay, a smaller one of any width compiles and allocates nothing', async () => {
  await onGpu(MIXED.map(randomHead));
  const compile = vi.spyOn(device, 'createShaderModule');
  const allocate = vi.spyOn(device, 'createBuffer');
  await onGpu([3, 100, 700].map((headDim) => randomHead({ queries: 5, keys: 6, headDim })));
  expect([compile.mock.calls, allocate.mock.calls]).toEqual([[], []]);
});

test('float64 inputs are rounded to float32', async () => {
  const head = randomHead(MIXED[1]);
  const [wide, narrow] = await onGpu([{ ...head, k: Float64Array.from(head.k) }, head]);
  expect(wide).toEqual(narrow);
});

test('a head with nothing to compute gives zeros', async () => {
  const head = randomHead({ queries: 3, keys: 4, headDim: 2 });
  const heads = [
    { ...head, bias: { values: new Float32Array(4).fill(-Infinity), rowStride: 0 } },
    randomHead({ queries: 3, keys: 0, headDim: 2 }),
    randomHead({ queries: 0, keys: 3, headDim: 2 }),
  ];
  const plain = (replay: Replay) => Object.values(resultsOf(replay)).map((values) => [...values]);
  for (const each of heads) {
    expect((await onGpu([each])).map(plain)).toEqual([plain(replayReference(each))]);
  }
});

describe.each(EVERY_TILING)('%s', (_, tiling) => {
  test("a head's results do not depend on the others in its batch, or before it", async () => {
    const gpu = kernelsWith(tiling);
    const heads = MIXED.map(randomHead);
    const alone = [];
    for (const head of heads) alone.push(...(await onGpu([head], gpu)));

    const good = randomHead({ queries: 64, keys: 64, headDim: 64 });
    const faults = [NaN, Infinity, 3e38].map((value): Head => {
      const all = good.q.map(() => value);
      return { ...good, q: all, k: all, v: all, gradOut: all };
    });
    const mixed = heads.flatMap((head, index) => [head, faults[index % faults.length]]);
    const before = gpu.headsOnGpu;
    const replays = await gpu.replay(mixed);
    expect(gpu.headsOnGpu - before).toBe(heads.length);
    expect(replays.filter((_, index) => index % 2 === 0)).toEqual(alone);
    await gpu.replay([...faults, ...faults]);
    expect(await onGpu(heads.toReversed(), gpu)).toEqual(alone.toReversed());
  });
});

describe('the range check', () => {
  /** q and gradOut are longer than what one workgroup checks. */
  const shape = { queries: 300, keys: 3, headDim: 59 };

  async function expectOnReference(heads: Head[]) {
    const gpu = kernelsWith();
    const before = gpu.headsOnGpu;
    const replays = await gpu.replay(heads);
    expect(gpu.headsOnGpu).toBe(before);
    expect(replays.at(-1)!.rowSum).toEqual(replayReference(heads.at(-1)!).rowSum);
  }

  test.each(['q', 'k', 'v', 'gradOut'] as const)('finds one value anywhere in %s', (role) => {
    const head = randomHead(shape);
    const values = head[role]!;
    const places = [0, 37, 127, 128, 8191, 8192, values.length - 1];
    return expectOnReference(
      places
        .filter((at) => at < values.length)
        .flatMap((at) =>
          [NaN, -Infinity, -1e36].map((value) => ({ ...head, [role]: values.with(at, value) })),
        ),
    );
  });

  test('judges sizes together: two that pass alone overflow as a product', async () => {
    const head = randomHead(shape);
    const [q, k] = [head.q.with(5, 1e16), head.k.with(7, -1e16)];
    await onGpu([
      { ...head, q },
      { ...head, k },
    ]);
    await expectOnReference([{ ...head, q, k }]);
  });

  test("covers float64 values past float32's range, and the scale", () => {
    const head = randomHead(shape);
    return expectOnReference([
      { ...head, v: Float64Array.from(head.v).with(1, 1e300) },
      { ...head, scale: NaN },
    ]);
  });

  test('covers statistics', async () => {
    const head = randomHead({ queries: 4, keys: 4, headDim: 2 });
    const all = { start: 0, end: 4, bin: 4 };
    const view = { queries: all, keys: all };
    const { rows } = await kernelsWith().statistics({ ...head, q: head.q.with(4, NaN) }, view);
    expect([...rows.score].map(Number.isNaN)).toEqual([false, false, true, false]);
  });
});
