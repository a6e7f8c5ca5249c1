import { type Array as Tensor, defaultDevice, init, jit, nn, numpy as np, vjp } from '@jax-js/jax';
import type { Shape } from './inputs';

export async function startJax(gpu: GPU): Promise<void> {
  Object.defineProperty(globalThis, 'navigator', { value: { gpu, userAgent: 'node' } });
  if (!(await init('webgpu')).includes('webgpu')) throw new Error('jax-js found no adapter');
  defaultDevice('webgpu');
}

/** Two ways to write it, as neither is always the faster. Each gives out, dQ, dK and dV. */
export function jaxRuns(
  shape: Shape,
  tensors: Float32Array<ArrayBuffer>[],
): (() => Promise<ArrayLike<number>[]>)[] {
  const { heads, length, dim, causal } = shape;
  const builtIn = (q: Tensor, k: Tensor, v: Tensor): Tensor =>
    nn.dotProductAttention(q, k, v, { isCausal: causal });
  const byHand = (q: Tensor, k: Tensor, v: Tensor): Tensor => {
    const scores = np.matmul(q, np.swapaxes(k, 1, 2)).mul(dim ** -0.5);
    const seen = causal
      ? np.where(np.tri(length, length, 0, { dtype: np.bool }), scores, -Infinity)
      : scores;
    return np.matmul(nn.softmax(seen, -1), v);
  };
  // The built-in wants heads after positions. As samples of one head each, they need no transpose.
  const forms = [
    { attend: builtIn, axes: [heads, length, 1, dim] },
    { attend: byHand, axes: [heads, length, dim] },
  ];
  return forms.map(({ attend, axes }) => {
    const step = jit((q: Tensor, k: Tensor, v: Tensor, gradOut: Tensor) => {
      const [out, backward] = vjp(attend, [q, k, v]);
      const gradients = backward(gradOut);
      backward.dispose();
      return [out, ...gradients];
    });
    return () => {
      const [q, k, v, gradOut] = tensors.map((values) => np.array(values).reshape(axes));
      return Promise.all(step(q, k, v, gradOut).map((result) => result.data()));
    };
  });
}
