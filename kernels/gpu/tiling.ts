/** How work is cut up: into tiles that suit the adapter, and regions that suit its limits. */
import type { Head, Range } from '../attention';

/** The constants of common.wgsl, and the file that multiplies tiles. */
export interface Tiling {
  products: 'private' | 'shared';
  tile: number;
  quads: number;
  lanes: number;
}

export const TILINGS = {
  private64: { products: 'private', tile: 64, quads: 2, lanes: 1 },
  shared64: { products: 'shared', tile: 64, quads: 1, lanes: 16 },
  shared32: { products: 'shared', tile: 32, quads: 1, lanes: 8 },
} as const satisfies Record<string, Tiling>;

export function threadsOf({ tile, quads, lanes }: Tiling): number {
  return (tile / (4 * quads)) * lanes;
}

const VEC4_BYTES = 16;

/** The `var<workgroup>` arrays of products-shared.wgsl. */
export function workgroupBuffers(tiling: Tiling): { name: string; bytes: number }[] {
  if (tiling.products === 'private') return [];
  return [
    { name: 'scores', bytes: VEC4_BYTES * tiling.tile * tiling.lanes },
    { name: 'held rows', bytes: VEC4_BYTES * threadsOf(tiling) },
    { name: 'streamed rows', bytes: VEC4_BYTES * threadsOf(tiling) },
  ];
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

const NARROWEST = 64;
export const LARGEST_DIM = 512;

/** The width of the pipelines that serve this head. SwiftShader pays for all of it, used or not. */
export function widthFor({ headDim, valueDim }: Pick<Head, 'headDim' | 'valueDim'>): number {
  return 2 ** Math.ceil(Math.log2(Math.max(NARROWEST, headDim, valueDim)));
}

export function blocksIn(width: number): number {
  return Math.ceil(width / 4);
}

/** Also keeps a thread under 65,535 loop iterations, after which llvmpipe silently leaves its loops. */
const LARGEST_SIDE = 1024;
/** Multiply-adds in one submission: 0.1 s at 40 GFLOP/s, where a display's watchdog allows 2 s. */
const SUBMISSION_WORK = 2 ** 31;
export const LARGEST_BUFFER = 2 ** 25;
/** Bytes for a cell of the grid: its bias and keep-mask, or else its five measures. */
const MASK_BYTES = 9;
const MEASURE_BYTES = 20;

/** A region has at most `side` queries and keys, of at most `heads` heads. */
export interface Plan {
  side: number;
  heads: number;
  /** The size of its largest buffer. */
  bufferBytes: number;
}

/** Undefined where even one tile needs more than `bufferBytes`. */
export function planFor(
  heads: Head[],
  { tile }: Tiling,
  limits: { bufferBytes: number; groups: number },
  purpose: 'replay' | 'statistics',
): Plan | undefined {
  const [{ queries, keys, headDim, valueDim }] = heads;
  const dims = 4 * (blocksIn(headDim) + blocksIn(valueDim));
  const isMasked = heads.some(({ bias, blocks, dropout }) => bias ?? blocks ?? dropout);
  const cellBytes = purpose === 'statistics' ? MEASURE_BYTES : isMasked ? MASK_BYTES : 1;
  for (let side = LARGEST_SIDE; side >= tile; side /= 2) {
    const [height, width] = [queries, keys].map((rows) =>
      Math.min(side, tile * Math.ceil(rows / tile)),
    );
    const bytes = Math.max(8 * dims * Math.max(height, width), cellBytes * height * width);
    const most = Math.min(
      limits.bufferBytes / bytes,
      SUBMISSION_WORK / (2 * dims * height * width),
      limits.groups,
      heads.length,
    );
    if (most >= 1) return { side, heads: Math.floor(most), bufferBytes: bytes * Math.floor(most) };
  }
  return undefined;
}

export function bandsOf({ start, end }: Range, side: number): Range[] {
  return Array.from({ length: Math.ceil((end - start) / side) }, (_, index) => ({
    start: start + index * side,
    end: Math.min(end, start + (index + 1) * side),
  }));
}

export function tilesIn({ start, end }: Range, tile: number): number {
  return Math.ceil((end - start) / tile);
}
