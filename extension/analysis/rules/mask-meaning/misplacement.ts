import type { HeadIndex } from '../../../model/heads';
import type { Mask } from '../../read/masks/call-mask';

export interface Misplacement {
  title: string;
  message: string;
  fix: string;
  index: HeadIndex;
  affected: number;
  /** What mends it in the source. */
  remedy?: 'inversion' | 'interleaving' | undefined;
}

export function bySample<T>({ shape }: Mask, of: (index: HeadIndex) => T): T[] {
  return Array.from({ length: shape.grid.samples }, (_, sample) => of({ sample, head: 0 }));
}
