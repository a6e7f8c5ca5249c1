/** The models behind a prediction, against the kernels that they stand for, on the same heads. */
import { expect, test } from 'vitest';
import { replayAs } from '../../kernels/backend-replay';
import { type Dtype, ROUND } from '../../kernels/backends';
import { replayReference } from '../../kernels/reference';
import { inPyTorch } from '../kernels/in-pytorch';
import { distance, randomHead, type Results, resultsOf } from '../support/heads';
import { keep } from './runs';

const KERNELS = [
  ['efficient', 'float32'],
  ['efficient', 'float16'],
  ['efficient', 'bfloat16'],
  ['flash', 'float16'],
  ['flash', 'bfloat16'],
] as const;
/** Powers of two near which the largest scores lie. */
const EXPONENTS = [2, 16, 20, 23, 25, 29, 32];

function headWith(dtype: Dtype, headDim: number, exponent: number) {
  const head = randomHead({ queries: 128, keys: 64, headDim, size: 2 ** (exponent / 2) * 0.99 });
  const [q, k, v, gradOut] = [head.q, head.k, head.v, head.gradOut!].map((values) =>
    values.map(ROUND[dtype]),
  );
  return { ...head, q, k, v, gradOut };
}

const trials = KERNELS.flatMap(([backend, dtype]) =>
  [64, 128].flatMap((dim) =>
    EXPONENTS.map((exponent) => ({
      backend,
      dtype,
      dim,
      exponent,
      head: headWith(dtype, dim, exponent),
    })),
  ),
);
const real = inPyTorch(trials.map(({ head, backend, dtype }) => [head, backend, dtype]));

/** dV's relative errors. It is the one gradient that a one-hot row leaves well conditioned. */
const rows = trials.map(({ head, ...trial }, at) => {
  const exact = resultsOf(replayReference(head)).dv;
  const errorOf = ({ dv }: Results) => {
    const error = distance(dv, exact) / Math.hypot(...exact);
    return Number.isFinite(error) ? error : Infinity;
  };
  const modelled = errorOf(resultsOf(replayAs(trial.backend, trial.dtype, head)));
  return { ...trial, real: errorOf(real[at]), modelled };
});
keep(
  'rounding',
  rows.map((row) => Object.values(row).join(' ')),
);

test.each(rows)('$backend, $dtype, dim $dim, scores near 2^$exponent', ({ real, modelled }) => {
  expect(Number.isFinite(modelled)).toBe(Number.isFinite(real));
  // Past 1 an error is exp() of a rounding, and only says that the gradient is lost.
  const [a, b] = [real, modelled].map((error) => Math.min(1, Math.max(1e-5, error)));
  expect(Math.abs(Math.log2(a / b))).toBeLessThan(2);
});
