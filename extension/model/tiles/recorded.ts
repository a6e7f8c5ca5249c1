/** Looks up recorded compiles by everything that can change their shared memory. */
import { otherOptionsOf } from './range-caveats';
import { recordedKey } from './recorded-key';
import { flexRelease } from './releases';
import type { FlexKernel } from './types';
import RECORDED from './recorded.json';

export interface RecordedCompile {
  bytes: number;
  /** Columns of tensor memory. */
  columns: number | undefined;
  registers: number | undefined;
}

/** By call. A value lists `tiles=bytes,columns,registers`, and is parsed only when asked for. */
const BY_CALL: Record<string, string | undefined> = RECORDED;

/** Triton lays out shared memory alike for these. Their assemblers do not assign registers alike. */
export const ALIKE_TARGETS = ['sm_80', 'sm_86', 'sm_89'];

function lookUp(kernel: FlexKernel): RecordedCompile | undefined {
  const { call, tiles } = recordedKey(kernel);
  const entry = BY_CALL[call]?.split(' ').find((each) => each.startsWith(`${tiles}=`));
  if (!entry) return undefined;
  const [bytes, columns, registers] = entry.slice(tiles.length + 1).split(',');
  const optional = (text?: string): number | undefined => (text ? Number(text) : undefined);
  return { bytes: Number(bytes), columns: optional(columns), registers: optional(registers) };
}

export function findRecorded(kernel: FlexKernel): RecordedCompile | undefined {
  if (flexRelease(kernel.call.torch).caveat || otherOptionsOf(kernel.call).length > 0)
    return undefined;
  const own = lookUp(kernel);
  if (own || !ALIKE_TARGETS.includes(kernel.target)) return own;
  const alike = ALIKE_TARGETS.map((target) => lookUp({ ...kernel, target })).find(Boolean);
  return alike && { ...alike, registers: undefined };
}
