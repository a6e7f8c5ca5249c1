/** Which loads Triton's pipeliner runs ahead of a loop, and how many tiles of each it keeps. */
import type { Captured } from '../types';
import { VECTOR_BYTES } from './conversions';
import { isRagged, lanesOf, type Loop, readsInPlace } from './loop';
import type { BufferName } from './timeline';

export interface Operand {
  name: BufferName;
  dim: number;
  /** With none, each step loads its own tile. */
  copies: number;
}

/** `twice`: backward multiplies by this tile and by its transpose. */
type Use = 'scores' | 'values' | 'twice';

function copiesOf(loop: Loop, use: Use, isFirst: boolean): number {
  const { engine, triton, stages, element } = loop;
  if (stages === 1) return 0;
  const isTf32 = engine !== 'fma' && element === 4;
  if (readsInPlace(loop)) {
    // These TF32 products cannot transpose, so such a tile takes a detour through registers.
    if (isTf32 && use === 'twice') return Number(engine === 'tcgen05' && triton >= 4);
    if (isTf32 && use === 'values' && triton < 3) return 0;
    // One copy is read while the others fill. Blackwell's last products run into the next step.
    return stages + Number(engine === 'tcgen05' && triton >= 4 && use === 'twice');
  }
  // Some releases leave out a load that feeds two layouts.
  if (use === 'twice' && engine === 'mma' && triton >= 4 && (isFirst || isTf32)) return 0;
  if (use === 'twice' && engine === 'mfma' && triton < (isFirst && element < 4 ? 6 : 4)) return 0;
  return stages - 1;
}

/** K and V, or Q and dO in the loop that holds K and V. */
export function operandsOf(loop: Loop): [first: Operand, second: Operand] {
  const { result, qkDim, vDim } = loop;
  const uses: Record<Loop['result'], [Use, Use]> = {
    out: ['scores', 'values'],
    dQ: ['twice', 'scores'],
    dKV: ['twice', 'twice'],
  };
  const [first, second] = uses[result];
  return [
    { name: result === 'dKV' ? 'Q' : 'K', dim: qkDim, copies: copiesOf(loop, first, true) },
    { name: result === 'dKV' ? 'dO' : 'V', dim: vDim, copies: copiesOf(loop, second, false) },
  ];
}

/** How many neighbouring elements of a captured tensor a lane can load at once. */
export function vectorOf({ call, triton }: Loop, { by, bytes }: Captured): number {
  // A ragged call wraps its indexes, and Triton 3.9 no longer sees runs of neighbours in them.
  if (call.isDynamic || (triton >= 9 && isRagged(call))) return 1;
  const rowAlignment = by === 'pair' ? call.keys & -call.keys : Infinity;
  return Math.min(VECTOR_BYTES / bytes, rowAlignment);
}

/** The bytes of a captured tensor that each step of the loop loads. */
function bytesPerStep({ result, held, streamed }: Loop, { by, bytes }: Captured): number {
  if (by === 'pair') return held * streamed * bytes;
  return by === (result === 'dKV' ? 'query' : 'key') ? streamed * bytes : 0;
}

/** A vector over the held rows never changes, yet its load is not always moved out of the loop. */
export function pipelinedBytes(loop: Loop, captured: Captured): number {
  const { call, engine, triton, held } = loop;
  const isReloaded = engine === 'tcgen05' || (call.isDynamic === true && triton >= 3 && triton < 9);
  return bytesPerStep(loop, captured) || (isReloaded ? held * captured.bytes : 0);
}

const SMALLEST_COPY_BYTES = 4;

export function isPipelined(loop: Loop, captured: Captured): boolean {
  const { result, engine, triton, stages } = loop;
  const { bytes } = captured;
  if (stages === 1 || engine === 'mfma' || (engine === 'wgmma' && triton < 3)) return false;
  if (captured.by !== 'pair' && triton < 3) return false;
  if (bytes >= SMALLEST_COPY_BYTES) return true;
  const byLane = Math.min(
    vectorOf(loop, captured) * bytes,
    bytesPerStep(loop, captured) / lanesOf(loop),
  );
  if (byLane < SMALLEST_COPY_BYTES) return false;
  // This loop reads a bias transposed, and from Triton 3.4 a 16-bit one mostly stays behind.
  if (result !== 'dKV' || bytes !== 2 || triton < 4) return true;
  return engine === 'tcgen05';
}

/** A load that stays in the loop keeps its own layout, unless it has too few elements to matter. */
export function imposesLayout(loop: Loop, captured: Captured): boolean {
  const { result, engine, triton, streamed } = loop;
  // AMD's products take rows this short as they are loaded.
  if (engine === 'mfma' && triton >= 6 && result !== 'dKV' && streamed * captured.bytes <= 32)
    return false;
  const elements = bytesPerStep(loop, captured) / captured.bytes;
  return !isPipelined(loop, captured) && elements >= lanesOf(loop);
}
