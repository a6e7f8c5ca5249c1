/** The tile sizes that kernels use, and what they leave over. */
export const TILE_SIZES = [256, 128, 64, 32, 16, 8, 4];

/** The largest tile with which everything from `start` to `length` is the last, partial one. */
export function partialTile(start: number, length: number): number | undefined {
  return TILE_SIZES.find(
    (tile) => length % tile > 0 && start === length - (length % tile) && start > 0,
  );
}

/** Tile sizes, and the sizes of even shards, that cut an axis into several parts. */
export function cutsOf(length: number): number[] {
  const shards = [2, 3, 4, 8]
    .filter((count) => length % count === 0)
    .map((count) => length / count);
  return [...new Set([...TILE_SIZES, ...shards])]
    .filter((size) => size > 1 && size < length)
    .sort((a, b) => b - a);
}
