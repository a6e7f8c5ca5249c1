/** Limits on what is read. The docs list them too. */
import { grouped } from '../model/format';
import { CaptureError } from './capture';

const MIB = 2 ** 20;

export const LIMITS = {
  manifestBytes: 4 * MIB,
  lineBytes: 16 * MIB,
  historyBytes: 64 * MIB,
  headBytes: 128 * MIB,
  headLines: 2 ** 21,
  heads: 2 ** 16,
  flightBytes: MIB,
  headerBytes: MIB / 16,
  /** For all logs and histories together. */
  textBytes: 1024 * MIB,
  /** Lists, objects and fields in one text. Each takes tens of bytes of memory, for two in the file. */
  parts: 2 ** 18,
  historyParts: 2 ** 22,
  processes: 4096,
  lines: 2 ** 23,
  sites: 2 ** 16,
  calls: 2 ** 20,
  layouts: 2 ** 17,
  kernels: 1024,
  tensorFiles: 2 ** 17,
  /** For one tensor. A broadcast mask can be far larger than its storage. */
  elements: 2 ** 44,
};

export function pastLimit(where: string, most: number, things: string): CaptureError {
  const amount = things === 'bytes' ? formatBytes(most) : `${grouped(most)} ${things}`;
  return new CaptureError(`${where} is past the limit of ${amount}.`);
}

function formatBytes(bytes: number): string {
  return bytes < MIB ? `${bytes / 1024} KiB` : `${grouped(bytes / MIB)} MiB`;
}
