/** Questions about the axes behind one call. A dimension is a list of pieces of them. */
import { CaptureError } from '../../capture/capture';
import type { Axis, Dim, Provenance } from '../../capture/intent-schema';
import { sizeOf } from '../../model/heads';

export class TracedAxes {
  private readonly byId: Map<number, Axis>;

  constructor({ axes }: Provenance) {
    this.byId = new Map(axes.map((axis) => [axis.id, axis]));
  }

  of(dim: Dim): Axis[] {
    return dim.map(({ axis: id }) => {
      const axis = this.byId.get(id);
      if (!axis) throw new CaptureError(`The capture is damaged (unknown axis ${id}).`);
      return axis;
    });
  }

  /** With a mixed axis replaced by those that were mixed. Each comes once, by however many paths. */
  leavesOf(dim: Dim): Axis[] {
    const reached = new Set(this.of(dim));
    for (const { kind, parts } of reached)
      if (kind === 'mixed') for (const part of this.of(parts)) reached.add(part);
    return [...reached].filter(({ kind }) => kind !== 'mixed');
  }

  size(dim: Dim): number {
    return sizeOf(dim.map(({ size }) => size));
  }

  isFeatures({ kind }: Axis): boolean {
    return kind === 'features' || kind === 'channels';
  }

  wholeData(piece: Dim[number]): Axis | undefined {
    const [axis] = this.of([piece]);
    return axis.kind === 'data' && axis.size === piece.size ? axis : undefined;
  }

  /** Whether a dimension holds features together with only part of some axis of the data. */
  isScrambled(dim: Dim): boolean {
    const leaves = this.leavesOf(dim);
    const isCut = dim.some((piece) => {
      const [axis] = this.of([piece]);
      return piece.size < axis.size && this.leavesOf([piece]).some(({ kind }) => kind === 'data');
    });
    return isCut && leaves.some((axis) => this.isFeatures(axis));
  }

  /**
   * The axis that shows that (a, b) was viewed as (b, a), with `inner` for one of the two and
   * `outer` for the other: `inner` has one's length, but holds some of each.
   */
  swapIn(inner: Dim, outer: Dim): Axis | undefined {
    const leaves = this.leavesOf(inner);
    const rest = outer.filter((piece) => !this.isFeatures(this.of([piece])[0]));
    if (leaves.length !== 2 || leaves.some(({ kind }) => kind !== 'data')) return undefined;
    if (!leaves.some(({ position }) => position === 0)) return undefined;
    const sizes = (values: number[]): string => values.toSorted((a, b) => a - b).join();
    const isSwap =
      sizes(leaves.map(({ size }) => size)) === sizes([this.size(inner), this.size(rest)]);
    return isSwap ? this.of(inner)[0] : undefined;
  }
}
