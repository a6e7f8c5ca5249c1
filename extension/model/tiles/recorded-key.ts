/** When two kernels count as the very same configuration. */
import { flexRelease } from './releases';
import { shorthandOf } from './sides';
import { ELEMENT_BYTES, type FlexKernel, type TileCall } from './types';

/** Lengths decide which loads are masked and how wide they may be. */
function alignmentOf({ queries, keys, isDynamic }: TileCall): string {
  if (isDynamic) return 'dynamic';
  return [queries, keys].map((length) => Math.min(length & -length, 128)).join('/');
}

export function recordedKey({ call, target, tiles }: FlexKernel): { call: string; tiles: string } {
  const captured = call.captured.map(
    ({ by, bytes, learned }) => `${by.charAt(0)}${bytes}${learned ? 'g' : ''}`,
  );
  return {
    call: [
      flexRelease(call.torch).series,
      target,
      call.dtype === 'f32' && call.tf32 ? 'tf32' : 8 * ELEMENT_BYTES[call.dtype],
      `${call.qkDim}/${call.vDim}`,
      alignmentOf(call),
      call.blockSize?.join('x') ?? '-',
      ...captured.sort(),
    ].join(' '),
    tiles: shorthandOf(tiles),
  };
}
