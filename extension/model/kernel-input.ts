/** One input of a kernel's sweep, and the shapes and strides that follow from it. */
import { extentOf, sizeOf } from './heads';
import { contiguousStrides, isContiguous, type TensorLayout } from './strides';

export const INPUT_DTYPES = ['float32', 'float16', 'bfloat16'] as const;
export const LAYOUTS = [
  'contiguous',
  'transposed',
  'sliced',
  'sliced sequence',
  'expanded',
  'offset',
  'column-major',
] as const;
export const MASKS = ['none', 'scattered', 'padding', 'empty row'] as const;
export const MASK_LAYOUTS = ['full', 'expanded', 'column-major', 'one head', 'by key'] as const;
export const PACKINGS = ['none', 'one', 'equal', 'uneven', 'empty', 'unused rows'] as const;
export const VALUES = ['normal', 'large', 'negative'] as const;

export type InputLayout = (typeof LAYOUTS)[number];

export interface KernelInput {
  /** Of the longest sequence, where several are packed. */
  queries: number;
  keys: number;
  headDim: number;
  valueDim: number;
  batch: number;
  keyHeads: number;
  /** Query heads for each head of k and v. */
  group: number;
  dtype: (typeof INPUT_DTYPES)[number];
  qLayout: InputLayout;
  kLayout: InputLayout;
  vLayout: InputLayout;
  gradLayout: InputLayout;
  causal: boolean;
  /** As the kernel's argument, or 0 for none. So is `softCap`. */
  window: number;
  softCap: number;
  scale: 'default' | 'other';
  mask: (typeof MASKS)[number];
  bias: boolean;
  /** Of the mask and the bias. */
  maskLayout: (typeof MASK_LAYOUTS)[number];
  packing: (typeof PACKINGS)[number];
  /** The last two only serve to measure the mask and the scale. */
  values: (typeof VALUES)[number] | 'zero q' | 'spread';
  /** An index into each autotuned kernel's configurations. */
  configuration: number;
}

export type Parameter = keyof KernelInput;

/**
 * A letter for each axis: batch, head, sequence and dim, or `e` for heads and dims merged.
 * In the order in which they are tried.
 */
export const AXIS_ORDERS = ['bhsd', 'bshd', 'shd', 'bsd', 'sbhd', 'bse', 'sd'] as const;
export type AxisOrder = (typeof AXIS_ORDERS)[number];

export interface Axes {
  axes: AxisOrder;
  outAxes: AxisOrder;
}

export const LAYOUT_PARAMETERS = {
  q: 'qLayout',
  k: 'kLayout',
  v: 'vLayout',
  gradOut: 'gradLayout',
} as const;
export type InputTensor = keyof typeof LAYOUT_PARAMETERS;
export const INPUT_TENSORS = Object.keys(LAYOUT_PARAMETERS) as InputTensor[];

export type Side = 'queries' | 'keys';

/** Rows after the last sequence of a buffer that has some. Also what a sliced sequence leaves. */
const SPARE_ROWS = 3;

export function sequenceLengths(input: KernelInput, side: Side): number[] {
  const longest = input[side];
  const [half, third] = [2, 3].map((parts) => Math.ceil(longest / parts));
  const several: Partial<Record<KernelInput['packing'], number[]>> = {
    equal: [longest, longest],
    uneven: [third, longest, half],
    empty: [longest, 0, longest],
  };
  return several[input.packing] ?? [longest];
}

export function offsetsOf(input: KernelInput, side: Side): number[] {
  let total = 0;
  return [0, ...sequenceLengths(input, side).map((length) => (total += length))];
}

export function rowsOf(input: KernelInput, side: Side): number {
  return (offsetsOf(input, side).at(-1) ?? 0) + (input.packing === 'unused rows' ? SPARE_ROWS : 0);
}

/** As (batch, head, sequence, dim). */
export function usualShape(input: KernelInput, tensor: InputTensor): number[] {
  const isByQuery = tensor === 'q' || tensor === 'gradOut';
  return [
    input.batch,
    input.keyHeads * (isByQuery ? input.group : 1),
    rowsOf(input, isByQuery ? 'queries' : 'keys'),
    tensor === 'q' || tensor === 'k' ? input.headDim : input.valueDim,
  ];
}

export function shapeIn(order: AxisOrder, [b, h, s, d]: number[]): number[] {
  const sizes: Record<string, number> = { b, h, s, d, e: h * d };
  return order.split('').map((letter) => sizes[letter]);
}

/** The strides that show a contiguous tensor in `order` as (batch, head, sequence, dim). */
export function usualStrides(order: AxisOrder, usual: number[]): number[] {
  const letters = order.replace('e', 'hd').split('');
  const strides = contiguousStrides(letters.map((letter) => usual['bhsd'.indexOf(letter)]));
  return ['b', 'h', 's', 'd'].map((letter) => strides[letters.indexOf(letter)] ?? 0);
}

export function orderOf({ axes, outAxes }: Axes, tensor: InputTensor): AxisOrder {
  return tensor === 'gradOut' ? outAxes : axes;
}

/** In the kernel's own axis order. A layout that makes no difference at this shape is contiguous. */
export function placementOf(input: KernelInput, axes: Axes, tensor: InputTensor): TensorLayout {
  const order = orderOf(axes, tensor);
  const shape = shapeIn(order, usualShape(input, tensor));
  const layout = input[LAYOUT_PARAMETERS[tensor]];
  const strides = stridesFor(layout, order, shape, tensor === 'gradOut');
  return {
    dtype: input.dtype,
    shape,
    strides: isContiguous({ shape, strides }) ? contiguousStrides(shape) : strides,
    storageOffset: layout === 'offset' ? 1 : 0,
  };
}

export function isPlain(placement: TensorLayout): boolean {
  return isContiguous(placement) && placement.storageOffset === 0;
}

export function storageSizeOf(placement: TensorLayout): number {
  return placement.storageOffset + extentOf(placement);
}

function stridesFor(
  layout: InputLayout,
  order: AxisOrder,
  shape: number[],
  isGradient: boolean,
): number[] {
  const [sequence, last] = [order.indexOf('s'), shape.length - 1];
  const outer = ['h', 'b'].map((letter) => order.indexOf(letter)).filter((axis) => axis >= 0);
  switch (layout) {
    case 'transposed':
      return swappedStrides(shape, sequence, outer.at(0) ?? sequence);
    case 'column-major':
      return swappedStrides(shape, sequence, last);
    case 'sliced':
      return contiguousStrides(shape.with(last, 3 * shape[last]));
    case 'sliced sequence':
      return contiguousStrides(shape.with(sequence, shape[sequence] + SPARE_ROWS));
    case 'expanded': {
      // `out.sum().backward()` gives a gradient whose strides are all 0.
      if (isGradient) return shape.map(() => (sizeOf(shape) > 1 ? 0 : 1));
      const axis = outer.find((each) => shape[each] > 1);
      return axis === undefined
        ? contiguousStrides(shape)
        : contiguousStrides(shape.with(axis, 1)).with(axis, 0);
    }
    default:
      return contiguousStrides(shape);
  }
}

export function swappedStrides(shape: number[], one: number, other: number): number[] {
  const swap = (values: number[]): number[] =>
    values.with(one, values[other]).with(other, values[one]);
  return swap(contiguousStrides(swap(shape)));
}
