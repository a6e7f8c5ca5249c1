/** The buffers that Triton keeps in shared memory at a FlexAttention kernel's peak. */
import { ELEMENT_BYTES, type FlexKernel, isForward, type SharedBuffer } from './types';

export const totalOf = (buffers: SharedBuffer[]): number =>
  buffers.reduce((sum, { bytes }) => sum + bytes, 0);

const rounded = (dim: number): number => 2 ** Math.ceil(Math.log2(dim));

const staged = (name: SharedBuffer['name'], bytes: number, count: number): SharedBuffer[] =>
  Array.from({ length: count }, (_, index) => ({ name, bytes, stage: index + 1 }));

export function modelledBuffers({ call, target, tiles }: FlexKernel): SharedBuffer[] {
  const element = ELEMENT_BYTES[call.dtype];
  const [qk, v] = [rounded(call.qkDim) * element, rounded(call.vDim) * element];
  const stages = tiles.num_stages;
  const pair = call.captured.reduce((sum, each) => sum + (each.by === 'pair' ? each.bytes : 0), 0);
  const isWide = (rows: number): boolean => /^sm_(90|100)/.test(target) && element < 4 && rows > 63;
  const phases: SharedBuffer[][] = [];
  if (isForward(tiles)) {
    const { BLOCK_M: m, BLOCK_N: n } = tiles;
    const copies = isWide(m) ? stages : stages - 1;
    const spills = element === 4 || (!isWide(m) && m < Math.max(n, v / element));
    phases.push([
      { name: 'Q', bytes: m * qk },
      ...staged('K', n * qk, Math.max(copies, 1)),
      ...staged('V', n * v, stages > 1 ? copies : 0),
      ...staged('bias', m * n * pair, stages - 1),
      { name: 'P', bytes: spills ? m * n * element : 0 },
    ]);
  } else {
    for (const [held, streamed, names] of [
      [tiles.BLOCK_N1, tiles.BLOCK_M1, ['K', 'V', 'Q', 'dO']],
      [tiles.BLOCK_M2, tiles.BLOCK_N2, ['Q', 'dO', 'K', 'V']],
    ] as const) {
      const copies = isWide(held) || stages === 1 ? stages : stages - 1;
      phases.push([
        { name: names[0], bytes: held * qk },
        { name: names[1], bytes: held * v },
        ...staged(names[2], streamed * qk, copies),
        ...staged(names[3], streamed * v, isWide(held) || element === 4 ? copies : 1),
        ...staged('bias', held * streamed * pair, stages - 1),
        { name: 'dS', bytes: element === 4 ? held * streamed * element : 0 },
      ]);
    }
  }
  const peak = phases.reduce((most, each) => (totalOf(each) > totalOf(most) ? each : most));
  return peak.filter(({ bytes }) => bytes > 0);
}
