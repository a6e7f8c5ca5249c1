import { describe, expect, test } from 'vitest';
import { asSeenBy, withFilledRows } from '../../extension/analysis/read/head-group';
import type { Head } from '../../kernels/attention';
import { BackendRow, firstOverflowingScore, replayAs } from '../../kernels/backend-replay';
import { type Backend, type Dtype, ROUND } from '../../kernels/backends';
import { replayReference } from '../../kernels/reference';
import { laterInPyTorch } from '../kernels/in-pytorch';
import { AWKWARD } from '../kernels/shapes';
import { type HeadShape, randomHead, resultsOf, worstError } from '../support/heads';

const BACKENDS: Backend[] = ['math', 'cpu-flash', 'flash', 'efficient'];

function headIn(dtype: Dtype, shape: HeadShape): Head {
  const head = randomHead(shape);
  const [q, k, v, gradOut] = [head.q, head.k, head.v, head.gradOut!].map((values) =>
    values.map(ROUND[dtype]),
  );
  return { ...head, q, k, v, gradOut };
}

function errorOf(backend: Backend, dtype: Dtype, head: Head): number {
  return worstError(resultsOf(replayAs(backend, dtype, head)), resultsOf(replayReference(head)));
}

test.each(BACKENDS)('on ordinary inputs %s is attention, in every form', (backend) => {
  for (const shape of AWKWARD.filter(({ mask }) => mask !== 'lowest')) {
    expect(errorOf(backend, 'float32', randomHead(shape)), JSON.stringify(shape)).toBeLessThan(
      1e-5,
    );
  }
});

describe('the CPU backends', () => {
  const cases: [Backend & ('math' | 'cpu-flash'), Dtype, HeadShape][] = [
    ['cpu-flash', 'float32', { queries: 64, keys: 64, headDim: 32, size: 1000 }],
    ['cpu-flash', 'float32', { queries: 24, keys: 43, headDim: 16, mask: 'lowest' }],
    ['math', 'bfloat16', { queries: 64, keys: 64, headDim: 40 }],
    ['math', 'float16', { queries: 64, keys: 64, headDim: 40 }],
  ];
  const heads = cases.map(([, dtype, shape]) => headIn(dtype, shape));
  const real = laterInPyTorch(
    cases.map(([backend, dtype], index) => [heads[index], backend, dtype]),
  );

  test('are modelled far closer than attention itself comes to them', () => {
    cases.forEach(([backend, dtype, shape], index) => {
      const [modelled, stable] = [
        replayAs(backend, dtype, heads[index]),
        replayReference(heads[index]),
      ].map((replay) => worstError(resultsOf(replay), real()[index]));
      expect(modelled, JSON.stringify([backend, dtype, shape])).toBeLessThan(stable / 4);
    });
  });
});

// The real one also rounds its sums after each tile, which the model leaves out.
describe.each<Dtype>(['bfloat16', 'float16'])('in %s the model of CPU flash', (dtype) => {
  const head = headIn(dtype, { queries: 64, keys: 64, headDim: 64 });
  const results = laterInPyTorch([[head, 'cpu-flash', dtype]]);

  test('errs about as much as the real one', () => {
    const real = worstError(results()[0], resultsOf(replayReference(head)));
    expect(Math.abs(Math.log2(errorOf('cpu-flash', dtype, head) / real))).toBeLessThan(1);
  });
});

describe('CPU flash', () => {
  const heads = [32, 64].map((headDim) =>
    randomHead({ queries: 64, keys: 64, headDim, size: 5e4 }),
  );
  const real = laterInPyTorch(heads.map((head) => [head, 'cpu-flash', 'float32']));
  const isFinite = ({ dv }: Record<string, ArrayLike<number>>) =>
    Array.from(dv).every(Number.isFinite);

  test('goes NaN where the real one does: only if the scale is no power of two', () => {
    const modelled = heads.map((head) => resultsOf(replayAs('cpu-flash', 'float32', head)));
    expect(real().map(isFinite)).toEqual([false, true]);
    expect(modelled.map(isFinite)).toEqual([false, true]);
  });
});

test("the efficient backend's round trip through log2(e) moves about a sixth of all scores", () => {
  // One query per score, with a single key that takes all its weight.
  const q = Float32Array.from({ length: 4001 }, (_, step) => 2 ** 20 * (1 + step / 4001));
  const head = randomHead({ queries: q.length, keys: 1, headDim: 1, scale: 1 });
  const row = new BackendRow('efficient', 'float32', { ...head, q, k: Float32Array.of(1) });
  const weights = Array.from(q, (_, query) => (row.moveTo(query), row.rebuilt[0]));
  const shareOf = (weight: number) =>
    weights.filter((each) => each === Math.fround(weight)).length / weights.length;
  const [up, down] = [shareOf(Math.exp(1 / 8)), shareOf(Math.exp(-1 / 8))];
  expect(up + down + shareOf(1)).toBeCloseTo(1, 12);
  for (const share of [up, down]) expect(share).toBeCloseTo(0.085, 1);
});

test.each<[Dtype, number]>([
  ['float32', 30],
  ['float16', 27],
])(
  'a weight that the efficient backend rebuilds in %s first overflows past 2^%d',
  (dtype, exponent) => {
    expect(Math.floor(Math.log2(firstOverflowingScore('efficient', dtype, 0.125)!))).toBe(exponent);
  },
);

test("CUDA flash's two routes to base 2 part only if the scale is no power of two", () => {
  expect(firstOverflowingScore('flash', 'float16', 64 ** -0.5)).toBeUndefined();
  expect(firstOverflowingScore('flash', 'float16', 128 ** -0.5)).toBeLessThan(2 ** 28);
});

test('math rebuilds nothing, and so survives any score', () => {
  expect(firstOverflowingScore('math', 'float32', 128 ** -0.5)).toBeUndefined();
});

test('a float16 dS overflows in the fused backends alone', () => {
  const base = headIn('float16', { queries: 1, keys: 2, headDim: 64, size: 0.01 });
  const head = {
    ...base,
    gradOut: base.gradOut!.map(() => 3000),
    v: base.v.map((_, at) => (at < 64 ? 30 : -30)),
  };
  const isFinite = (backend: Backend) =>
    replayAs(backend, 'float16', head).gradients!.dq.every(Number.isFinite);
  expect(BACKENDS.map(isFinite)).toEqual([true, false, false, false]);
});

describe('a query with no visible key', () => {
  const head = randomHead({ queries: 12, keys: 9, headDim: 8, mask: 'holes' });
  const values = head.bias!.values.map((value) => Math.max(value, -65504));
  const results = laterInPyTorch(
    [head, { ...head, bias: { values, rowStride: 9 } }].map((each) => [each, 'math', 'float64']),
  );

  test('is replayed as it came out: as zeros, or under a finite fill', () => {
    const outputs = results();
    expect(worstError(outputs[0], outputs[1])).toBeGreaterThan(0.1);
    for (const real of outputs) {
      const replay = replayReference(withFilledRows(head, Float64Array.from(real.out)));
      expect(worstError(resultsOf(replay), real)).toBeLessThan(1e-9);
    }
  });
});

test("the efficient backend gives zeros for a row of float32's least value, as on an H100", () => {
  const head = randomHead({ queries: 12, keys: 9, headDim: 8, mask: 'lowest' });
  const isZeros = (backend: Backend) =>
    replayReference(asSeenBy(backend, head))
      .out.subarray(3 * 8, 4 * 8)
      .every((value) => value === 0);
  expect(BACKENDS.filter(isZeros)).toEqual(['efficient']);
  expect(errorOf('efficient', 'float32', asSeenBy('efficient', head))).toBeLessThan(1e-5);
});
