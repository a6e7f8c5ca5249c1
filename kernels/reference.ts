import { type Floats, type Head, HIDING_BIAS, type Kernels, type Replay } from './attention';

/**
 * `float32` rounds each score as it is summed, and nothing else. That is where a plain float32
 * implementation loses its accuracy, so it measures how much error the inputs themselves excuse.
 */
export type ScorePrecision = 'float64' | 'float32';

export const referenceKernels: Kernels = {
  replay: (head) => Promise.resolve(replayReference(head)),
};

/** Textbook attention in float64, one query at a time. */
export function replayReference(head: Head, precision: ScorePrecision = 'float64'): Replay {
  const { queries, keys, headDim, valueDim, scale, q, k, v, gradOut } = head;
  const out = new Float64Array(queries * valueDim);
  const rowMax = new Float64Array(queries);
  const rowSum = new Float64Array(queries);
  const gradients = gradOut && {
    dq: new Float64Array(q.length),
    dk: new Float64Array(k.length),
    dv: new Float64Array(v.length),
  };
  const weights = new Float64Array(keys);
  const weightGradients = new Float64Array(keys);

  for (let query = 0; query < queries; query++) {
    const seen = head.causal ? Math.min(keys, query + 1) : keys;
    let max = -Infinity;
    for (let key = 0; key < seen; key++) {
      weights[key] = score(head, query, key, precision);
      max = Math.max(max, weights[key]);
    }
    if (max === -Infinity) continue;
    let sum = 0;
    for (let key = 0; key < seen; key++) sum += weights[key] = Math.exp(weights[key] - max);
    rowMax[query] = max;
    rowSum[query] = sum;
    for (let key = 0; key < seen; key++) {
      weights[key] /= sum;
      addRow(out, query, v, key, valueDim, weights[key]);
    }

    if (!gradOut || !gradients) continue;
    let expected = 0;
    for (let key = 0; key < seen; key++) {
      weightGradients[key] = dotRows(gradOut, query, v, key, valueDim);
      expected += weights[key] * weightGradients[key];
    }
    for (let key = 0; key < seen; key++) {
      const scoreGradient = weights[key] * (weightGradients[key] - expected) * scale;
      addRow(gradients.dq, query, k, key, headDim, scoreGradient);
      addRow(gradients.dk, key, q, query, headDim, scoreGradient);
      addRow(gradients.dv, key, gradOut, query, valueDim, weights[key]);
    }
  }
  return { out, rowMax, rowSum, gradients };
}

function score(head: Head, query: number, key: number, precision: ScorePrecision): number {
  const { q, k, headDim, scale } = head;
  const bias = head.bias ? head.bias.values[query * head.bias.rowStride + key] : 0;
  if (precision === 'float32') {
    return Math.fround(Math.fround(dotRowsInFloat32(q, query, k, key, headDim) * scale) + bias);
  }
  const biased = dotRows(q, query, k, key, headDim) * scale + bias;
  // In float32 a fill such as -1e9 swallows the score whole, and the row's weights are uniform.
  // That is the forward pass the model ran, so it is the one to differentiate.
  const swallowed =
    bias <= HIDING_BIAS && q instanceof Float32Array && Math.fround(biased) === bias;
  return swallowed ? bias : biased;
}

function dotRows(a: Floats, aRow: number, b: Floats, bRow: number, width: number): number {
  let sum = 0;
  for (let i = aRow * width, j = bRow * width, end = i + width; i < end; i++, j++) {
    sum += a[i] * b[j];
  }
  return sum;
}

function dotRowsInFloat32(a: Floats, aRow: number, b: Floats, bRow: number, width: number): number {
  let sum = 0;
  for (let i = aRow * width, j = bRow * width, end = i + width; i < end; i++, j++) {
    sum = Math.fround(sum + a[i] * b[j]);
  }
  return sum;
}

function addRow(
  target: Float64Array,
  targetRow: number,
  source: Floats,
  sourceRow: number,
  width: number,
  factor: number,
): void {
  for (let i = targetRow * width, j = sourceRow * width, end = i + width; i < end; i++, j++) {
    target[i] += factor * source[j];
  }
}
