/** Address arithmetic for strided tensors. All figures are in elements. */
import { extentOf, type Layout, sizeOf } from './heads';
import { roundedUp } from './multiples';

export interface TensorLayout extends Layout {
  dtype: string;
  storageOffset: number;
}

export const ALIGNMENT_BYTES = 16;
/** The default argument captures the strides, because scripts often reassign `out`. */
export const HOOK_LIKE_OUTPUT =
  'out.register_hook(lambda grad, s=out.stride(): grad.new_empty_strided(grad.shape, s).copy_(grad))';
/** Steps of the search for what lies at an address. Only overlapping layouts come near it. */
const SEARCH_STEPS = 20_000;

export function bytesOf(dtype: string): number {
  return Math.max(1, Number(/\d+/.exec(dtype)?.[0] ?? 8) / 8);
}

/** Elements in 16 bytes. */
export function alignmentOf(dtype: string): number {
  return Math.max(1, ALIGNMENT_BYTES / bytesOf(dtype));
}

export function addressOf({ strides, storageOffset }: TensorLayout, index: number[]): number {
  return index.reduce((address, at, axis) => address + at * strides[axis], storageOffset);
}

export function contiguousStrides(shape: number[]): number[] {
  return shape.map((_, axis) => sizeOf(shape.slice(axis + 1).map((size) => Math.max(size, 1))));
}

/** An axis of one element is never stepped along, so its stride does not count. */
export function differingAxes({ shape, strides }: Layout, others: number[]): number[] {
  return [...shape.keys()].filter((axis) => shape[axis] > 1 && strides[axis] !== others[axis]);
}

export function isContiguous(layout: Layout): boolean {
  const { shape } = layout;
  return shape.includes(0) || differingAxes(layout, contiguousStrides(shape)).length === 0;
}

/** The axes that are stepped along, from the slowest in memory to the fastest. */
export function memoryOrder({ shape, strides }: Layout): number[] {
  return [...shape.keys()]
    .filter((axis) => shape[axis] > 1 && strides[axis] > 0)
    .sort((a, b) => strides[b] - strides[a]);
}

export function broadcastAxes({ shape, strides }: Layout): number[] {
  return [...shape.keys()].filter((axis) => shape[axis] > 1 && strides[axis] === 0);
}

/** Up to `most` indices at an address, with 0 along broadcast axes. */
export function indicesAt(placement: TensorLayout, address: number, most = 2): number[][] {
  const { shape, strides } = placement;
  const order = memoryOrder(placement);
  const reach = order.map((_, from) =>
    order.slice(from + 1).reduce((sum, axis) => sum + (shape[axis] - 1) * strides[axis], 0),
  );
  const found: number[][] = [];
  const index = shape.map(() => 0);
  let steps = 0;
  const search = (depth: number, rest: number): void => {
    if (depth === order.length) {
      if (rest === 0) found.push([...index]);
      return;
    }
    const axis = order[depth];
    const last = Math.min(shape[axis] - 1, Math.floor(rest / strides[axis]));
    let at = Math.max(0, Math.ceil((rest - reach[depth]) / strides[axis]));
    for (; at <= last && found.length < most && steps++ < SEARCH_STEPS; at++) {
      index[axis] = at;
      search(depth + 1, rest - at * strides[axis]);
    }
  };
  if (!shape.includes(0)) search(0, address - placement.storageOffset);
  return found;
}

/** Whether two indices share an address, broadcasting apart. Undefined if that is too costly to tell. */
export function overlaps(layout: Layout): boolean | undefined {
  const { shape, strides } = layout;
  const order = memoryOrder(layout);
  const reachFrom = (from: number): number =>
    order.slice(from).reduce((sum, axis) => sum + (shape[axis] - 1) * strides[axis], 0);
  let steps = 0;
  // Looks for a difference of indices, not all zero, that moves the address by nothing.
  const cancels = (depth: number, rest: number, hasMoved: boolean): boolean => {
    if (depth === order.length) return hasMoved && rest === 0;
    const [size, stride, reach] = [
      shape[order[depth]],
      strides[order[depth]],
      reachFrom(depth + 1),
    ];
    const last = Math.min(size - 1, Math.floor((rest + reach) / stride));
    let by = Math.max(hasMoved ? 1 - size : 0, Math.ceil((rest - reach) / stride));
    for (; by <= last && steps++ < SEARCH_STEPS; by++) {
      if (cancels(depth + 1, rest - by * stride, hasMoved || by !== 0)) return true;
    }
    return false;
  };
  return cancels(0, 0, false) || (steps > SEARCH_STEPS ? undefined : false);
}

/** How many elements in its memory span are not its own. Exact unless it overlaps itself. */
export function gapsIn(layout: Layout): number {
  const distinct = sizeOf(memoryOrder(layout).map((axis) => layout.shape[axis]));
  return Math.max(0, extentOf(layout) - distinct);
}

/** Unused elements after each row, if they are only enough to round its length up. */
export function rowPaddingOf(layout: Layout): number {
  const [outer, inner] = memoryOrder(layout).slice(-2) as (number | undefined)[];
  if (outer === undefined || inner === undefined || layout.strides[inner] !== 1) return 0;
  const [width, pitch] = [layout.shape[inner], layout.strides[outer]];
  const isRounding = pitch % 4 === 0 && pitch % width !== 0 && pitch - width < 64;
  return isRounding ? Math.max(0, pitch - width) : 0;
}

/** The axes, but for the last, along which a step does not keep to 16 bytes. */
export function misalignedAxes({ dtype, strides }: TensorLayout): number[] {
  return [...strides.keys()]
    .slice(0, -1)
    .filter((axis) => strides[axis] % alignmentOf(dtype) !== 0);
}

/** A multiple of 8 suits every dtype, and PyTorch's own test. */
export function paddedWidth(width: number): number {
  return roundedUp(width, 8);
}

/** The same tensor, sliced from a contiguous one whose rows are padded. */
export function padded(placement: TensorLayout): TensorLayout {
  const { shape } = placement;
  const broadcast = broadcastAxes(placement);
  const stored = shape.map((size, axis) => (broadcast.includes(axis) ? 1 : size));
  const strides = contiguousStrides(stored.with(-1, paddedWidth(stored.at(-1) ?? 1)));
  return {
    ...placement,
    strides: strides.map((stride, axis) => (broadcast.includes(axis) ? 0 : stride)),
    storageOffset: 0,
  };
}

export function contiguous(placement: TensorLayout): TensorLayout {
  return { ...placement, strides: contiguousStrides(placement.shape), storageOffset: 0 };
}
