import fc from 'fast-check';
import type { HeadShape } from '../support/heads';

export const AWKWARD: HeadShape[] = [
  { queries: 1, keys: 1, headDim: 1 },
  { queries: 97, keys: 113, headDim: 40, scale: -0.3, mask: 'holes' },
  { queries: 113, keys: 97, headDim: 40, causal: true },
  { queries: 113, keys: 97, headDim: 40, causal: true, corner: 'bottom-right' },
  {
    queries: 1,
    keys: 1023,
    headDim: 59,
    causal: true,
    corner: 'bottom-right',
    alibiSlope: 2 ** -8,
  },
  {
    queries: 65,
    keys: 130,
    headDim: 59,
    valueDim: 7,
    mask: 'bias',
    biasGradient: true,
    causal: true,
  },
  { queries: 33, keys: 70, headDim: 111, mask: 'holes', biasGradient: true },
  { queries: 70, keys: 33, headDim: 40, mask: 'padding', biasGradient: true },
  { queries: 24, keys: 24, headDim: 40, mask: 'lowest' },
  { queries: 113, keys: 97, headDim: 40, causal: true, corner: 'bottom-right', sink: 1.5 },
  { queries: 33, keys: 70, headDim: 16, mask: 'holes', biasGradient: true, dropout: 0.2, sink: 9 },
  { queries: 40, keys: 40, headDim: 16, window: { before: 7, after: 0 }, softCap: 5, sink: -90 },
  { queries: 200, keys: 200, headDim: 128, window: { before: 17, after: 3 } },
  { queries: 97, keys: 113, headDim: 64, softCap: 50 },
  {
    queries: 97,
    keys: 113,
    headDim: 64,
    softCap: 5,
    size: 6,
    dropout: 0.3,
    mask: 'bias',
    biasGradient: true,
  },
  { queries: 260, keys: 260, headDim: 8, blockSize: [128, 128], causal: true },
  { queries: 130, keys: 150, headDim: 16, blockSize: [7, 24] },
  {
    queries: 150,
    keys: 200,
    headDim: 24,
    causal: true,
    corner: 'bottom-right',
    alibiSlope: 0.25,
    packing: { queryOffsets: [0, 1, 1, 70, 77, 141], keyOffsets: [0, 40, 45, 100, 100, 199] },
  },
];

function maybe<T>(arbitrary: fc.Arbitrary<T>) {
  return fc.oneof({ arbitrary: fc.constant(undefined), weight: 2 }, { arbitrary, weight: 1 });
}

/** Every form, in any combination. */
export function anyShapes(count: number, seed: number): HeadShape[] {
  const between = (min: number, max: number) => fc.noBias(fc.integer({ min, max }));
  const shapes = fc
    .tuple(between(1, 150), between(1, 150), fc.constantFrom(64, 64, 128))
    .chain(([queries, keys, widest]) => {
      const offsets = (rows: number) =>
        fc
          .array(between(0, rows), { minLength: 2, maxLength: 2 })
          .map((cuts) => [0, ...cuts.sort((a, b) => a - b), rows]);
      return fc.record({
        queries: fc.constant(queries),
        keys: fc.constant(keys),
        headDim: between(1, widest),
        valueDim: between(1, widest),
        causal: fc.boolean(),
        corner: maybe(fc.constant('bottom-right' as const)),
        window: maybe(
          fc.record({ before: between(0, 80), after: between(0, 80) }, { noNullPrototype: true }),
        ),
        softCap: maybe(fc.constantFrom(2, 30)),
        alibiSlope: maybe(fc.constantFrom(0.5, 2 ** -6)),
        packing: maybe(
          fc.record(
            { queryOffsets: offsets(queries), keyOffsets: offsets(keys) },
            { noNullPrototype: true },
          ),
        ),
        blockSize: maybe(fc.tuple(between(1, 70), between(1, 70))),
        dropout: maybe(fc.constantFrom(0.1, 0.5)),
        mask: fc.constantFrom('none', 'none', 'bias', 'holes', 'padding', 'lowest' as const),
        biasGradient: fc.boolean(),
        size: fc.constantFrom(0.5, 2, 5),
        seed: fc.nat(1000),
      });
    });
  return fc.sample(shapes, { numRuns: count, seed }) as HeadShape[];
}
