/** Compiles that were run and written down, found again by everything that could move the figure. */
import RECORDED from './recorded.json';
import { recordedKey } from './recorded-key';
import type { FlexKernel } from './types';

export interface RecordedCompile {
  bytes: number;
  /** Of tensor memory. */
  columns: number | undefined;
  registers: number | undefined;
}

const BY_CALL: Record<string, string | undefined> = RECORDED;

export function findRecorded(kernel: FlexKernel): RecordedCompile | undefined {
  const { call, tiles } = recordedKey(kernel);
  const entry = BY_CALL[call]?.split(' ').find((each) => each.startsWith(`${tiles}=`));
  if (!entry) return undefined;
  const [bytes, columns, registers] = entry.slice(tiles.length + 1).split(',');
  const optional = (text?: string): number | undefined => (text ? Number(text) : undefined);
  return { bytes: Number(bytes), columns: optional(columns), registers: optional(registers) };
}
