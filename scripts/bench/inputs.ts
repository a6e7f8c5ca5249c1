import type { Head } from '../../kernels/attention';

export interface Shape {
  heads: number;
  length: number;
  dim: number;
  causal: boolean;
}

/** q, k, v and grad_output, each (heads, length, dim). */
export function tensorsOf({ heads, length, dim }: Shape): Float32Array<ArrayBuffer>[] {
  return [1, 2, 3, 4].map((phase) =>
    new Float32Array(heads * length * dim).map((_, at) => Math.sin(phase * at * at + phase)),
  );
}

export function headsOf({ heads, length, dim, causal }: Shape, tensors: Float32Array[]): Head[] {
  return Array.from({ length: heads }, (_, head) => {
    const [q, k, v, gradOut] = tensors.map((all) =>
      all.subarray(head * length * dim, (head + 1) * length * dim),
    );
    const sizes = { queries: length, keys: length, headDim: dim, valueDim: dim };
    return { ...sizes, scale: dim ** -0.5, causal, q, k, v, gradOut };
  });
}
