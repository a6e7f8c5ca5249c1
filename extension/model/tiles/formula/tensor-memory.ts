/** Blackwell's tensor memory: 128 rows of 32-bit columns, where products keep their results. */
import { powerOfTwo } from '../../multiples';
import type { Loop } from './loop';

export const TENSOR_MEMORY_COLUMNS = 512;
const SMALLEST_GRANT = 32;

/** Triton asks for a power of two, and reports what does not fit as it is. */
const granted = (columns: number): number =>
  columns > TENSOR_MEMORY_COLUMNS ? columns : Math.max(SMALLEST_GRANT, powerOfTwo(columns));

function columnsOf(loop: Loop): { low: number; high: number } {
  const { result, triton, held, streamed, qkDim, vDim, element, stages } = loop;
  const sums = { out: [vDim], dQ: [qkDim], dKV: [qkDim, vDim] }[result];
  const accumulated = sums.reduce((sum, dim) => sum + dim);
  const scores = result === 'out' ? streamed : 2 * streamed;
  // The left operand of each accumulating product, packed.
  const weights = triton >= 4 ? (sums.length * streamed * element) / 4 : 0;
  const all = accumulated + scores + weights;
  // Steps that overlap need all of it at once. Otherwise the tiles of a step may take turns.
  const inTurn =
    triton < 4 && result === 'out' ? Math.max(accumulated, streamed) : accumulated + streamed;
  const least = triton >= 4 && stages > 1 ? all : inTurn;
  // A block mask's second loop places both accumulators anew, which can leave a hole.
  const most = all + (result === 'dKV' && loop.call.blockSize ? streamed : 0);
  if (held >= 128) return { low: (least * held) / 128, high: (most * held) / 128 };
  // Two tiles of 64 rows can share columns, if the allocator pairs them.
  return { low: Math.max(least / 2, ...sums), high: most };
}

export function tensorMemoryOf(loops: Loop[]): { low: number; high: number } | undefined {
  const needs = loops.filter(({ engine }) => engine === 'tcgen05').map(columnsOf);
  if (needs.length === 0) return undefined;
  const most = (end: 'low' | 'high'): number =>
    granted(Math.max(...needs.map((each) => each[end])));
  return { low: most('low'), high: most('high') };
}
