import { beforeAll, expect } from 'vitest';
import { normOf } from '../../extension/model/matrix';
import { PRECISION } from '../../extension/model/precision';
import type { Head, Replay } from '../../kernels/attention';
import type { GpuKernels } from '../../kernels/gpu/kernels';
import { replayReference } from '../../kernels/reference';
import {
  distance,
  type HeadShape,
  randomHead,
  type Results,
  resultsOf,
  worstError,
} from '../support/heads';
import { onGpu } from './adapter';
import { inPyTorch, type Job } from './in-pytorch';

export const ROUNDING = 4 * PRECISION.float32.epsilon;
const FLOAT32_TOLERANCE = 5e-6;

export function expectRight(heads: Head[], replays: Replay[]) {
  heads.forEach((head, index) => {
    expect(worstError(resultsOf(replays[index]), resultsOf(replayReference(head)))).toBeLessThan(
      FLOAT32_TOLERANCE,
    );
  });
}

/** PyTorch computes all these shapes before the file's first test. */
export function againstPyTorch(all: HeadShape[]) {
  const fromTorch = new Map<HeadShape, Record<'exact' | 'plain' | 'terms', Results>>();

  beforeAll(() => {
    const results = inPyTorch(
      all.map(randomHead).flatMap((head): Job[] => [
        [head, 'plain', 'float64'],
        [head, 'plain', 'float32'],
        [head, 'terms', 'float64'],
      ]),
    );
    all.forEach((shape, index) => {
      const [exact, plain, terms] = results.slice(3 * index);
      fromTorch.set(shape, { exact, plain, terms });
    });
  });

  function expectExactReference() {
    for (const [shape, { exact }] of fromTorch) {
      const replay = replayReference(randomHead(shape));
      expect(worstError(resultsOf(replay), exact), JSON.stringify(shape)).toBeLessThan(1e-13);
    }
  }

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

  return { expectExactReference, expectAccurate };
}
