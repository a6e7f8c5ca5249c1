/** Heads that are many tiles wide. */
import { test } from 'vitest';
import { type HeadShape, randomHead } from '../support/heads';
import { EVERY_TILING, kernelsWith, onGpu } from './adapter';
import { againstPyTorch, expectRight } from './expectations';

const WIDE: HeadShape[] = [
  { queries: 9, keys: 150, headDim: 512, valueDim: 300 },
  { queries: 70, keys: 66, headDim: 3, valueDim: 511, causal: true },
];
const { expectExactReference, expectAccurate } = againstPyTorch(WIDE);

test("the reference equals PyTorch's float64", expectExactReference);

test.each(EVERY_TILING)("%s errs at most twice as much as PyTorch's plain float32", (_, tiling) =>
  expectAccurate(WIDE, kernelsWith(tiling)),
);

test('a head of several submissions agrees', async () => {
  const shape = { queries: 1030, keys: 1024, headDim: 512, window: { before: 1024, after: 0 } };
  const heads = [randomHead({ ...shape, blockSize: [1000, 1] })];
  expectRight(heads, await onGpu(heads));
});
