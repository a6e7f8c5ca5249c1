/** The operands that a Triton program holds in shared memory at one step. */
import type { KernelFamily } from '../../extension/model/tiles/plan';
import {
  type Axis,
  type GridTile,
  heldIn,
  OPERANDS,
  type Phase,
  type Sizes,
  type Window,
} from '../../extension/model/tiles/schedule';

/** The tiles in view, and the position in the kernel's walk through them. */
export interface Schedule {
  kernel: KernelFamily;
  /** The lengths of the whole call. */
  call: Sizes;
  window: Window;
  unit: Sizes | undefined;
  grid: GridTile[];
  visits: GridTile[];
  /** An index into `visits`. */
  at: number;
  phase: Phase;
  stages: number;
}

export function operandsOf(axis: Axis, phase: Phase): string[] {
  return OPERANDS[axis].filter((name) => name !== 'dO' || phase !== 'forward');
}

/** The tiles that the pipeline is already loading. It looks no further than its own loop. */
export function aheadOf({ visits, at, phase, stages }: Schedule): GridTile[] {
  const [held, current] = [heldIn(phase), visits.at(at)];
  return visits
    .slice(at + 1, at + stages)
    .filter((each) => each[held] === current?.[held] && each.work === current.work);
}

export function rowsOf(start: number, size: number, length: number): string {
  return `${start} to ${Math.min(start + size, length) - 1}`;
}
