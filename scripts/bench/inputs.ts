import type { Head } from '../../kernels/attention';
import { type HeadShape, randomHead, seededRandom } from '../../test/support/heads';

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

const WIDTHS = [8, 16, 24, 32, 40, 59, 64, 80, 96, 128, 256];

/** Cases like a sweep's: 1 to 12 heads of one shape. One in five may be longer than 130, up to 300. */
export function smallCases(count: number): Head[][] {
  const random = seededRandom(1);
  const upTo = (most: number): number => 1 + Math.floor(random() * most);
  const oneOf = <T>(choices: T[]): T => choices[upTo(choices.length) - 1];
  return Array.from({ length: count }, () => {
    const longest = oneOf([130, 130, 130, 130, 300]);
    const [queries, keys] = [upTo(longest), upTo(longest)];
    const packing = {
      queryOffsets: [0, queries >> 1, queries],
      keyOffsets: [0, keys >> 1, keys],
    };
    const form = oneOf<Partial<HeadShape>>([
      {},
      { causal: true },
      { window: { before: 16, after: 16 } },
      { mask: 'bias' },
      { packing },
    ]);
    const shape = { queries, keys, headDim: oneOf(WIDTHS), valueDim: oneOf(WIDTHS), ...form };
    return Array.from({ length: upTo(12) }, (_, seed) => randomHead({ ...shape, seed }));
  });
}
