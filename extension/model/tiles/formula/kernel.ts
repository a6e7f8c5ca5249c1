/** A FlexAttention kernel's shared memory: the buffers that Triton makes, and where it puts them. */
import { ELEMENT_BYTES } from '../types';
import { allocatedBytes } from './allocator';
import { conversionBytes, VECTOR_BYTES } from './conversions';
import { alignmentOf, isRagged, type Loop } from './loop';
import { runLoop } from './steps';
import { type BufferName, Timeline } from './timeline';

const HELD: Record<Loop['result'], BufferName[]> = { out: ['Q'], dQ: ['Q', 'dO'], dKV: ['K', 'V'] };

/** AMD's backend moves the held tiles on to registers. In Triton 3.2, not for a peeled step. */
function keepsHeldTiles({ result, call, engine, triton, stages }: Loop): boolean {
  if (engine !== 'mfma') return true;
  return triton === 2 && (stages > 1 || (result !== 'out' && isRagged(call)));
}

/** A wave then loads 16 whole rows, which is just what its 16 by 16 instruction takes. */
function loadsIntoPlace(
  { engine, triton, held, streamed, warps }: Loop,
  rowBytes: number,
): boolean {
  return (
    engine === 'mfma' && triton >= 3 && rowBytes === 64 && streamed === 16 && held >= 16 * warps
  );
}

function runPhase(timeline: Timeline, loop: Loop): void {
  const { call, result, engine, held, element, qkDim, vDim } = loop;
  const tiles = HELD[result].map((name, index) => {
    const rowBytes = (index === 0 ? qkDim : vDim) * element;
    const bytes = loadsIntoPlace(loop, rowBytes) ? 0 : held * rowBytes;
    return timeline.open(name, bytes, alignmentOf(loop, bytes, true));
  });
  // With a block mask the loop is there twice: for partial blocks, and for full ones.
  runLoop(timeline, loop);
  if (call.blockSize) runLoop(timeline, loop);
  if (keepsHeldTiles(loop)) timeline.close(...tiles);
  // AMD's backend stores results straight from the layout of the products.
  if (engine === 'mfma') return;
  const stored = ELEMENT_BYTES[call.dtype];
  for (const columns of { out: [vDim], dQ: [qkDim], dKV: [vDim, qkDim] }[result])
    timeline.scratch(
      conversionBytes(loop, { columns, element: stored, vector: VECTOR_BYTES / stored }),
    );
}

export function timelineOf(loops: Loop[]): Timeline {
  const timeline = new Timeline();
  for (const loop of loops) runPhase(timeline, loop);
  return timeline;
}

export function modelledBytes(loops: Loop[], timeline = timelineOf(loops)): number {
  const order = timeline.allocations.toSorted((a, b) => Number(a.isScratch) - Number(b.isScratch));
  // From Triton 3.3 the largest buffers are placed first.
  if (loops[0].triton >= 3) order.sort((a, b) => b.bytes - a.bytes);
  return allocatedBytes(order);
}
