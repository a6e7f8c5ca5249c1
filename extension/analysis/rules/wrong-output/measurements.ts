/** A fault in a kernel's forward pass, and the measurements that show one. */
import type { HeadIndex } from '../../../model/heads';
import { ERROR_FLOOR } from '../../../model/precision';
import type { FindingCode, Proof } from '../../../protocol/report';
import { CallReader } from '../../read/call-reader';
import { precisionOf } from '../../read/head-group';
import type { Subject } from '../cause';

export interface Flaw {
  /** Where it has a more telling name than wrong-output. */
  code?: FindingCode;
  /** Where it may be a convention. */
  severity?: 'warning';
  title: string;
  message: string;
  fix: string;
  row: number;
  index?: HeadIndex;
  prove?: () => Proof | undefined;
}

export const FIRST = { sample: 0, head: 0 };
/** By query, its weights' sum: on the real call, with q at zero, and over the keys that are hidden. */
export function sumsOf(
  { call, source }: Subject,
  index: HeadIndex,
): Record<'real' | 'blank' | 'hidden', number[]> {
  const sums = [...new CallReader(call, source).matrix('sums', index)];
  const [real, blank, hidden] = [0, 1, 2].map((column) =>
    sums.filter((_, at) => at % 3 === column),
  );
  return { real, blank, hidden };
}

export function floorOf({ call }: Subject): number {
  return ERROR_FLOOR[precisionOf(call)];
}
