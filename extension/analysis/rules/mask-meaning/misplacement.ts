import type { HeadIndex } from '../../../model/heads';
import type { Mask } from '../../read/masks/call-mask';
import { TracedAxes } from '../../read/traced-axes';
import type { Subject } from '../cause';

export interface Misplacement {
  title: string;
  message: string;
  fix: string;
  index: HeadIndex;
  affected: number;
  /** What mends it in the source. */
  remedy?: 'inversion' | 'interleaving' | undefined;
  repair?: { change: string; mask: Mask } | undefined;
}

export function bySample<T>({ shape }: Mask, of: (index: HeadIndex) => T): T[] {
  return Array.from({ length: shape.grid.samples }, (_, sample) => of({ sample, head: 0 }));
}

/** Whether q and k were projected from different sequences. */
export function isCross({ call: { provenance } }: Subject): boolean {
  const { q, k } = provenance?.inputs ?? {};
  if (!provenance || !q || !k) return false;
  const axes = new TracedAxes(provenance);
  const isProjected = axes.of(k.columns).some((axis) => axes.isFeatures(axis));
  return isProjected && axes.of(q.rows).at(0)?.family !== axes.of(k.rows).at(0)?.family;
}

export function isSelfAttention(subject: Subject): boolean {
  return subject.mask.shape.queries === subject.mask.shape.keys && !isCross(subject);
}
