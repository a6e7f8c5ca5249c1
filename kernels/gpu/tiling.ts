/** The tiles that suit an adapter. */
import type { Range } from '../attention';

export interface Tiling {
  /** The file that multiplies tiles. */
  products: 'private' | 'shared';
  tile: number;
  /** In a product, a thread has this many vec4s of columns, and shares them with `lanes` threads. */
  quads: number;
  lanes: number;
  /** How many tiles of a product's output one workgroup computes. */
  outputTiles: number;
}

export const TILINGS = {
  private64: { products: 'private', tile: 64, quads: 2, lanes: 1, outputTiles: 16 },
  shared64: { products: 'shared', tile: 64, quads: 1, lanes: 16, outputTiles: 1 },
  shared32: { products: 'shared', tile: 32, quads: 1, lanes: 8, outputTiles: 1 },
} as const satisfies Record<string, Tiling>;

export function threadsOf({ tile, quads, lanes }: Tiling): number {
  return (tile / (4 * quads)) * lanes;
}

/** The `var<workgroup>` arrays of products-shared.wgsl. */
export function workgroupBuffers({ products, tile }: Tiling): { name: string; bytes: number }[] {
  if (products === 'private') return [];
  return ['left tile', 'right tile'].map((name) => ({ name, bytes: 4 * tile ** 2 }));
}

export function workgroupBytes(tiling: Tiling): number {
  return workgroupBuffers(tiling).reduce((sum, { bytes }) => sum + bytes, 0);
}

export function fitsDevice(tiling: Tiling, { limits }: GPUDevice): boolean {
  return (
    workgroupBytes(tiling) <= limits.maxComputeWorkgroupStorageSize &&
    threadsOf(tiling) <= limits.maxComputeInvocationsPerWorkgroup
  );
}

export function tilingFor(device: GPUDevice): Tiling {
  if (device.adapterInfo.isFallbackAdapter) return TILINGS.private64;
  return fitsDevice(TILINGS.shared64, device) ? TILINGS.shared64 : TILINGS.shared32;
}

export function bandsOf({ start, end }: Range, side: number): Range[] {
  const bands: Range[] = [];
  for (let first = start; first < end; first += side) {
    bands.push({ start: first, end: Math.min(end, first + side) });
  }
  return bands;
}

export function lengthOf({ start, end }: Range): number {
  return end - start;
}
