import { describe, expect, test } from 'vitest';
import { replayReference } from '../../kernels/reference';
import { randomHead, type Results, resultsOf, worstError } from '../support/heads';
import { EVERY_TILING, kernelsWith, onGpu } from './adapter';
import { againstPyTorch, ROUNDING } from './expectations';
import { anyShapes, AWKWARD } from './shapes';

const RANDOM = anyShapes(Number(process.env.ATTNSCOPE_SHAPES ?? 60), 7);
const { expectExactReference, expectAccurate } = againstPyTorch([...AWKWARD, ...RANDOM]);

test("the reference equals PyTorch's float64", expectExactReference);

describe.each(EVERY_TILING)(
  "%s errs at most twice as much as PyTorch's plain float32",
  (_, tiling) => {
    test('at awkward sizes', () => expectAccurate(AWKWARD, kernelsWith(tiling)));

    test('on any combination of forms', () => expectAccurate(RANDOM, kernelsWith(tiling)));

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
