/** Scores that are multiplied by the square root of the head dimension, and not divided by it. */
import { formatNumber } from '../../../model/format';
import type { TensorFacts } from '../../../capture/schema';
import { forEachCall } from '../rule';
import { figure } from '../shared/wording';

const SMALLEST_DIM = 4;
/** Cosine attention has this scale on purpose. Its rows have a norm of 1, times a learned gain. */
const UNIT_NORM_TOLERANCE = 0.2;

function rowNorm({ norm = 0, shape }: TensorFacts): number {
  return norm / Math.sqrt(shape.slice(0, -1).reduce((rows, size) => rows * size, 1));
}

export const invertedScale = forEachCall(({ call }) => {
  const { tensors, provenance } = call;
  const [ofQ, ofK] = [provenance?.inputs.q?.factor ?? 1, provenance?.inputs.k?.factor ?? 1];
  // An embedding that is multiplied by sqrt(d) may be q and k themselves.
  if (ofK !== 1) return undefined;
  const scale = call.scale * ofQ;
  const dim = tensors.q.shape.at(-1) ?? 0;
  if (dim < SMALLEST_DIM || Math.abs(scale / Math.sqrt(dim) - 1) > 1e-3) return undefined;
  const [q, k] = [rowNorm(tensors.q) / ofQ, rowNorm(tensors.k)];
  if (Math.abs(q - k) < 1e-2 * q && Math.abs(q - 1) < UNIT_NORM_TOLERANCE) return undefined;
  return {
    code: 'logit-range',
    severity: 'warning',
    title: 'the scale is sqrt(d), not 1/sqrt(d)',
    message: `scores are multiplied by ${formatNumber(scale)}, the square root of the head dimension ${dim}, and not divided by it. They are ${dim} times their usual size.`,
    fix: 'Use a scale of d ** -0.5.',
    figures: [figure('scale', scale, 'measured'), figure('1/sqrt(d)', dim ** -0.5, 'derived')],
  };
});
