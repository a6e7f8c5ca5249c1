import { beforeAll, describe, expect, test } from 'vitest';
import { normOf } from '../../extension/model/matrix';
import { PRECISION } from '../../extension/model/precision';
import type { GpuKernels } from '../../kernels/gpu/kernels';
import { TILINGS } from '../../kernels/gpu/tiling';
import { replayReference } from '../../kernels/reference';
import {
  distance,
  type HeadShape,
  randomHead,
  type Results,
  resultsOf,
  worstError,
} from '../support/heads';
import { EVERY_TILING, kernelsWith, onGpu, OWN_TILING, shapesFor } from './adapter';
import { inPyTorch, type Job } from './in-pytorch';
import { anyShapes, AWKWARD, WIDE } from './shapes';

const ROUNDING = 4 * PRECISION.float32.epsilon;
const RANDOM = anyShapes(Number(process.env.ATTNSCOPE_SHAPES ?? 60), 7);
const ALL = [...AWKWARD, ...WIDE, ...RANDOM];

const fromTorch = new Map<HeadShape, Record<'exact' | 'plain' | 'terms', Results>>();

beforeAll(() => {
  const results = inPyTorch(
    ALL.map(randomHead).flatMap((head): Job[] => [
      [head, 'plain', 'float64'],
      [head, 'plain', 'float32'],
      [head, 'terms', 'float64'],
    ]),
  );
  ALL.forEach((shape, index) => {
    const [exact, plain, terms] = results.slice(3 * index);
    fromTorch.set(shape, { exact, plain, terms });
  });
});

/** Rounding is relative to a result or, where dP and delta all but cancel, to their terms. */
async function expectAccurate(shapes: HeadShape[], gpu: GpuKernels) {
  const replays = await onGpu(shapes.map(randomHead), gpu);
  shapes.forEach((shape, index) => {
    const { exact, plain, terms } = fromTorch.get(shape)!;
    const actual: Results = resultsOf(replays[index]);
    for (const [name, values] of Object.entries(exact)) {
      const size = Math.max(...[values, terms[name]].map((each) => normOf(each as Float64Array)));
      const allowed = 2 * distance(plain[name], values) + ROUNDING * size;
      expect
        .soft(distance(actual[name], values), `${name} of ${JSON.stringify(shape)}`)
        .toBeLessThanOrEqual(allowed);
    }
  });
}

test("the reference equals PyTorch's float64", () => {
  for (const shape of ALL) {
    const replay = replayReference(randomHead(shape));
    expect(
      worstError(resultsOf(replay), fromTorch.get(shape)!.exact),
      JSON.stringify(shape),
    ).toBeLessThan(1e-13);
  }
});

describe.each(EVERY_TILING)(
  "%s errs at most twice as much as PyTorch's plain float32",
  (_, tiling) => {
    test('at awkward sizes', () => expectAccurate(shapesFor(tiling, AWKWARD), kernelsWith(tiling)));

    test('on any combination of forms', () =>
      expectAccurate(shapesFor(tiling, RANDOM), kernelsWith(tiling)));

    test('and cancels exactly in one-hot rows, with scores of 1e24', async () => {
      const head = randomHead({
        queries: 70,
        keys: 90,
        headDim: 40,
        mask: 'bias',
        size: 1e12,
        dropout: 0.1,
      });
      const [replay] = await onGpu([head], kernelsWith(tiling));
      expect(worstError(resultsOf(replay), resultsOf(replayReference(head)))).toBeLessThan(
        ROUNDING,
      );
    });
  },
);

test.each([...new Set([OWN_TILING, TILINGS.shared64])])(
  'so do heads up to 512 wide, with %j',
  (tiling) => expectAccurate(WIDE, kernelsWith(tiling)),
);

test('tied scores of 4e8 keep their row sum', async () => {
  const head = randomHead({ queries: 5, keys: 32, headDim: 40 });
  const [{ rowSum, gradients }] = await onGpu([
    { ...head, q: head.q.map(() => 8000), k: head.k.map(() => 8000) },
  ]);
  expect([...rowSum]).toEqual([32, 32, 32, 32, 32]);
  expect(gradients!.dv[0]).toBeCloseTo(
    [0, 40, 80, 120, 160].reduce((sum, at) => sum + head.gradOut![at], 0) / 32,
    6,
  );
});

test('a forward pass alone gives no gradients', async () => {
  const head = randomHead(AWKWARD[1]);
  const [forward, both] = await onGpu([{ ...head, gradOut: undefined }, head]);
  expect(forward.gradients).toBeUndefined();
  expect(forward.out).toEqual(both.out);
});

describe.each([NaN, Infinity, -Infinity, 1e30])(
  '%d gives the same results on every adapter',
  (value) => {
    test.each(['q', 'k', 'v', 'gradOut', 'bias'] as const)('in %s', async (role) => {
      const head = randomHead({ queries: 20, keys: 30, headDim: 8, mask: 'bias' });
      (role === 'bias' ? head.bias!.values : head[role]!)[3] = value;
      const [actual, exact]: Results[] = [
        (await kernelsWith().replay([head]))[0],
        replayReference(head),
      ].map(resultsOf);
      const kinds = (values: ArrayLike<number>) =>
        Array.from(values, (x) => (Number.isFinite(x) ? 0 : x));
      const finite = (results: Results) =>
        Object.fromEntries(
          Object.entries(results).map(([name, values]) => [
            name,
            Array.from(values, (x) => (Number.isFinite(x) ? x : 0)),
          ]),
        );
      for (const name in exact) expect(kinds(actual[name])).toEqual(kinds(exact[name]));
      expect(worstError(finite(actual), finite(exact))).toBeLessThan(5e-6);
    });
  },
);
