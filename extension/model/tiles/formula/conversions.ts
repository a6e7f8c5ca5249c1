/**
 * Scratch memory through which the warps exchange a tile, to lay it out in another way. Only the
 * part that one pass of both layouts covers is there at a time.
 */
import { lanesOf, type Loop, splitsColumns } from './loop';

/** The most that a lane loads or stores at once. */
export const VECTOR_BYTES = 16;

/** From Triton 3.5 a tile goes through swizzled. Before, rows were padded against bank conflicts. */
const isSwizzled = ({ triton }: Loop): boolean => triton >= 5;

const rowsPerLoad = (loop: Loop, dim: number): number =>
  (VECTOR_BYTES * lanesOf(loop)) / (dim * loop.element);

/** K in the forward loop. */
export const transposeRowsBytes = (loop: Loop, dim: number): number =>
  Math.min(loop.streamed, 4 * rowsPerLoad(loop, dim)) * dim * loop.element;

/** K or Q, loaded for the scores and needed the other way round for a gradient. */
export function transposeKeysBytes(loop: Loop, dim: number): number {
  const { call, streamed, element } = loop;
  // A lane's share of an operand follows the narrowest type that the scores came from.
  const share = call.captured.some(({ bytes }) => bytes === 1) ? 4 : 4 / element;
  const isWide = element === 4 && isSwizzled(loop);
  const passes = isWide ? Math.max(4, 2 * share) : 1;
  const rows = Math.min(
    streamed,
    Math.max(isWide ? 16 : 8, 4 * share, passes * rowsPerLoad(loop, dim)),
  );
  return dim * (isSwizzled(loop) ? rows : rows + share) * element;
}

/** dO, loaded for dV and needed the other way round for the gradient of the scores. */
export function transposeGradientBytes(loop: Loop, dim: number): number {
  const product = splitsColumns(loop, dim) ? 8 * loop.warps : 8;
  const rows = Math.min(loop.streamed, Math.max(product, rowsPerLoad(loop, dim)));
  return rows * (dim * loop.element + (isSwizzled(loop) ? 0 : VECTOR_BYTES));
}

/** The rows and columns that the warps cover in one pass of a product. */
function passOf(loop: Loop, columns: number): [rows: number, columns: number] {
  const { result, engine, warps, qkDim, vDim } = loop;
  if (engine === 'fma') return [(16 * lanesOf(loop)) / columns, columns];
  if (engine === 'mfma') return [32 * warps, 32];
  if (splitsColumns(loop, result === 'dQ' ? qkDim : vDim)) return [16, 8 * warps];
  return [16 * warps, engine === 'wgmma' && result !== 'out' ? columns : 8];
}

export interface Conversion {
  /** The tile's width. Its height is the loop's held rows. */
  columns: number;
  element: number;
  /** Neighbouring elements that a lane has in the layout of the load or the store. */
  vector: number;
  /** Those neighbours run down the tile's columns. */
  isTransposed?: boolean;
}

/** Between the layout of the products and that of a load or a store. */
export function conversionBytes(
  loop: Loop,
  { columns, element, vector, isTransposed }: Conversion,
): number {
  const { engine, held, triton } = loop;
  const lanes = lanesOf(loop);
  const whole = held * columns * element;
  if (isSwizzled(loop)) {
    if (engine === 'mfma') return Math.min(whole, 128 * lanes);
    // Tensor memory gives each lane a row of its own, so all rows go at once.
    if (engine === 'tcgen05' && element === 4) return whole * Math.min(1, held / lanes);
    if (isTransposed || (vector === 1 && engine === 'wgmma' && triton < 7))
      return Math.min(whole, 16 * lanes);
    // From Triton 3.7, scores that meet an unaligned load in a wide head take fewer passes.
    if (triton >= 7 && vector === 1 && element === 4 && loop.vDim >= 128)
      return Math.min(whole, 256 * lanes);
    return Math.min(element === 4 && vector > 1 ? whole / 2 : whole, 64 * lanes);
  }
  const [passRows, passColumns] = passOf(loop, columns);
  // Where no two elements of a row are known to be neighbours, the lanes run down the columns.
  if (isTransposed || vector === 1) {
    const rows = Math.min(held, lanes * vector);
    return (rows + 1) * Math.min(columns, Math.max(passColumns, (lanes * vector) / rows)) * element;
  }
  const width = Math.max(1, Math.min(vector, (held * columns) / lanes));
  const rows = Math.min(held, Math.max(passRows, (lanes * width) / columns));
  return rows * (columns + Math.max(width, 2)) * element;
}

/** The scores' float32 gradient, on its way to the atomic additions of a learned tensor. */
export function scatterBytes(loop: Loop): number {
  const { held, streamed } = loop;
  if (!isSwizzled(loop)) return conversionBytes(loop, { columns: streamed, element: 4, vector: 4 });
  return Math.min(held, 2 * passOf(loop, streamed)[0]) * streamed * 4;
}
