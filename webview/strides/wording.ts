import { counted, formatNumber, formatShape, grouped, listed } from '../../extension/model/format';
import { extentOf } from '../../extension/model/heads';
import {
  addressOf,
  ALIGNMENT_BYTES,
  broadcastAxes,
  bytesOf,
  gapsIn,
  isContiguous,
  memoryOrder,
  overlaps,
  rowPaddingOf,
} from '../../extension/model/strides';
import { axisName } from '../../extension/text/names';
import { type Content, contentAt, type Stored } from './window';

export interface Shown extends Stored {
  title: string;
  axes?: string[];
}

export function traitsOf(tensor: Shown): string[] {
  if (isContiguous(tensor)) return ['contiguous'];
  const named = (axes: number[]): string[] => axes.map((axis) => axisName(tensor, axis));
  const [order, broadcast] = [memoryOrder(tensor), broadcastAxes(tensor)];
  if (order.length === 0) return ['one number in memory, broadcast to every element'];
  const [padding, isOverlapping] = [rowPaddingOf(tensor), overlaps(tensor)];
  const gaps = isOverlapping === false ? gapsIn(tensor) : 0;
  return [
    order.some((axis, at) => axis < order[at - 1]) &&
      `stored in the order ${named(order).join(', ')}`,
    broadcast.length > 0 && `broadcast along ${listed(named(broadcast))}`,
    padding > 0 && `${counted(padding, 'element')} of padding after each row`,
    gaps > 0 &&
      padding === 0 &&
      `${formatNumber((100 * gaps) / extentOf(tensor))}% of its memory span is gaps`,
    isOverlapping && 'overlaps itself',
    isOverlapping === undefined && 'may overlap itself',
  ].filter((trait) => typeof trait === 'string');
}

/** "[0, 1, 5] is at 0 + 0×48 + 1×16 + 5×1 = 21, 4 bytes past a 16-byte boundary" */
export function addressSum(tensor: Stored, index: number[]): string {
  const address = addressOf(tensor, index);
  const terms = index.map((at, axis) => `${at}×${tensor.strides[axis]}`);
  const past = (address * bytesOf(tensor.dtype)) % ALIGNMENT_BYTES;
  const boundary = past === 0 ? 'on a' : `${counted(past, 'byte')} past a`;
  return `${formatShape(index)} is at ${[tensor.storageOffset, ...terms].join(' + ')} = ${grouped(address)}, ${boundary} 16-byte boundary.`;
}

const NOT_OWN: Record<Exclude<Content['kind'], 'own'>, string> = {
  padding: 'padding, which is not part of the tensor',
  gap: "a gap in this tensor, holding another's numbers",
  beyond: 'in the same storage, but outside this tensor',
  unallocated: 'past the end of the storage',
};

export function describeAddress(tensor: Stored, address: number): string {
  const content = contentAt(tensor, address);
  return content.kind === 'own' ? listed(content.indices.map(formatShape)) : NOT_OWN[content.kind];
}
