/** A static cache has more rows than were filled. No query sees those, so they are left out. */
import { type Head, HIDING_BIAS } from '../../kernels/attention';
import { biasRow } from '../../kernels/masking';
import { CallReader } from '../analysis/read/call-reader';
import { isReplayable } from '../analysis/read/head-group';
import type { Both } from '../protocol/comparison';
import type { Side } from './side';

/** How many keys the two calls use. Undefined if that is all of them, or if it is not known. */
export function usedKeysOf(sides: Both<Side>): number | undefined {
  const counts = sides.map(({ call }) => call.tensors.k.shape.at(-2) ?? 1);
  let used = Math.max(...sides.map(({ call }) => call.tensors.q.shape.at(-2) ?? 1));
  if (used >= Math.max(...counts) || !sides.every(canLeaveOutKeys)) return undefined;
  for (const side of sides) {
    const reader = new CallReader(side.call, side.source);
    for (let head = 0; head < side.headCount && used < Math.max(...counts); head++)
      used = Math.max(used, keysSeenBy(reader.head(side.indexOf(head))));
  }
  return used <= Math.min(...counts) && used < Math.max(...counts) ? used : undefined;
}

function canLeaveOutKeys(side: Side): boolean {
  const { call, keptCall } = side;
  const isAnchoredAtEnd = call.variant?.corner === 'bottom-right' || call.variant?.packing;
  const isWhole = call === keptCall && !call.cut;
  return isWhole && side.hasValues('k') && isReplayable(call) && !isAnchoredAtEnd;
}

function keysSeenBy(head: Head): number {
  const row = new Float64Array(head.keys);
  let count = 0;
  for (let query = head.queries - 1; query >= 0 && count < head.keys; query--) {
    biasRow(head, query, row);
    count = Math.max(count, row.findLastIndex((value) => !(value <= HIDING_BIAS)) + 1);
  }
  return count;
}
