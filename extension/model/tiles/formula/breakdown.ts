/** A figure as the buffers that are live at its peak. */
import type { SharedBuffer } from '../types';
import type { Allocation } from './timeline';

function stagesOf({ name, bytes, copies }: Allocation): SharedBuffer[] {
  if (copies === undefined) return [{ name, bytes }];
  return Array.from({ length: copies }, (_, index) => ({
    name,
    bytes: bytes / copies,
    stage: index + 1,
  }));
}

/** They add up to `bytes`. Scratch takes what has no name: conversions, padding and holes. */
export function breakdownOf(live: Allocation[], bytes: number): SharedBuffer[] {
  const buffers: SharedBuffer[] = [];
  let rest = bytes;
  for (const buffer of live.flatMap(stagesOf)) {
    // A compiler that needed less than the model cannot have kept them all.
    if (buffer.name === 'scratch' || buffer.bytes > rest) continue;
    rest -= buffer.bytes;
    const twin = buffers.find(({ name, stage }) => name === buffer.name && stage === buffer.stage);
    if (twin) twin.bytes += buffer.bytes;
    else buffers.push(buffer);
  }
  return rest > 0 ? [...buffers, { name: 'scratch', bytes: rest }] : buffers;
}
