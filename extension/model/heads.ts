/**
 * Attention tensors are [...leading, rows, columns]. Here the leading axes become (sample, head),
 * through broadcasting and grouped heads.
 */
import { groupBy } from './group-by';

export interface Layout {
  shape: number[];
  strides: number[];
}

export interface HeadIndex {
  sample: number;
  head: number;
}

/** A capture counts from the first head that it kept of a call. The script counts through all. */
export function inScript({ sample, head }: HeadIndex, cutAt: HeadIndex | undefined): HeadIndex {
  return { sample: sample + (cutAt?.sample ?? 0), head: head + (cutAt?.head ?? 0) };
}

/** "sample 4, head 6", in the script's own numbers. */
export function describeHead(index: HeadIndex, cutAt: HeadIndex | undefined): string {
  const { sample, head } = inScript(index, cutAt);
  return `sample ${sample}, head ${head}`;
}

export class HeadGrid {
  readonly samples: number;
  readonly heads: number;
  private readonly leading: number[];

  /** From the shapes of q, k and v. With a single leading axis, that axis is the samples. */
  constructor(shapes: number[][]) {
    const rank = Math.max(...shapes.map((shape) => shape.length)) - 2;
    this.leading = Array.from({ length: rank }, (_, axis) =>
      Math.max(...shapes.map((shape) => shape[axis + shape.length - 2 - rank] ?? 1)),
    );
    this.heads = rank > 1 ? this.leading[rank - 1] : 1;
    this.samples = sizeOf(this.leading) / this.heads;
  }

  all(): HeadIndex[] {
    return Array.from({ length: this.samples * this.heads }, (_, flat) => this.fromFlat(flat));
  }

  /** The leading indices of the matrix that this head uses, in a tensor of this shape. */
  indicesIn(shape: number[], { sample, head }: HeadIndex): number[] {
    const own = shape.slice(0, -2);
    let remainder = sample * this.heads + head;
    for (let back = 1; back <= own.length; back++) {
      const full = this.leading.at(-back) ?? 1;
      own[own.length - back] = Math.floor(((remainder % full) * own[own.length - back]) / full);
      remainder = Math.floor(remainder / full);
    }
    return own;
  }

  /** How many elements into a tensor this head's matrix starts. */
  offsetIn({ shape, strides }: Layout, index: HeadIndex): number {
    return this.indicesIn(shape, index).reduce(
      (offset, at, axis) => offset + at * strides[axis],
      0,
    );
  }

  /** The first head that uses the element at these indices of a tensor of this shape. */
  headAt(shape: number[], indices: number[]): HeadIndex {
    const skipped = shape.length - 2 - this.leading.length;
    const flat = this.leading.reduce((sum, full, axis) => {
      const own = axis + skipped;
      return sum * full + (own < 0 ? 0 : (indices[own] * full) / shape[own]);
    }, 0);
    return this.fromFlat(flat);
  }

  /**
   * Splits the heads into the smallest groups that share no matrix of these tensors with another
   * group. A shared matrix's gradient is a sum over its group.
   */
  groups(shapes: number[][]): HeadIndex[][] {
    const period = this.periodOf(shapes);
    const coarsest = [...this.leading.map((full, axis) => full / period[axis]), 1, 1];
    const groups = groupBy(this.all(), (index) => this.indicesIn(coarsest, index).join());
    return [...groups.values()];
  }

  groupSize(shapes: number[][]): number {
    return sizeOf(this.periodOf(shapes));
  }

  /** For each leading axis, how many steps along it share a matrix of some tensor. */
  private periodOf(shapes: number[][]): number[] {
    return this.leading.map((full, axis) =>
      Math.max(
        ...shapes.map(
          (shape) => full / (shape[axis + shape.length - 2 - this.leading.length] ?? 1),
        ),
      ),
    );
  }

  fromFlat(flat: number): HeadIndex {
    return { sample: Math.floor(flat / this.heads), head: flat % this.heads };
  }
}

/** Elements from the first to one past the last that a layout reaches. */
export function extentOf({ shape, strides }: Layout): number {
  return shape.reduce((extent, size, axis) => extent + (size - 1) * strides[axis], 1);
}

export function sizeOf(shape: number[]): number {
  return shape.reduce((product, size) => product * size, 1);
}
