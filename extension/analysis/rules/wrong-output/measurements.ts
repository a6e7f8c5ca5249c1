/** The measurements that show a fault in a kernel's forward pass. */
import type { HeadIndex } from '../../../model/heads';
import { ERROR_FLOOR } from '../../../model/precision';
import { CallReader } from '../../read/call-reader';
import { precisionOf } from '../../read/head-group';
import type { InspectedCall } from '../../replay/inspected';
import type { Detection } from '../rule';

export const FIRST = { sample: 0, head: 0 };
/** By query, its weights' sum: on the real call, with q at zero, and over the keys that are hidden. */
export function sumsOf(
  { call, source }: InspectedCall,
  index: HeadIndex,
): Record<'real' | 'blank' | 'hidden', number[]> {
  const sums = [...new CallReader(call, source).matrix('sums', index)];
  const [real, blank, hidden] = [0, 1, 2].map((column) =>
    sums.filter((_, at) => at % 3 === column),
  );
  return { real, blank, hidden };
}

export function floorOf({ call }: InspectedCall): number {
  return ERROR_FLOOR[precisionOf(call)];
}

export function wrongForward({
  row,
  index = FIRST,
  ...found
}: Pick<Detection, 'title' | 'message' | 'fix'> &
  Partial<Detection> & { row: number; index?: HeadIndex }): Detection {
  const spot = { sample: index.sample, head: index.head, row, tensor: 'out' } as const;
  return { code: 'wrong-output', severity: 'error', figures: [], spot, ...found };
}
