import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { Float16Array } from '@petamoriken/float16';
import * as z from 'zod';
import { messageOf } from '../model/format';
import type { Floats } from '../model/matrix';
import { CaptureError, type StoredTensor, type TensorSource } from './capture';
import { parseJson } from './events';
import type { TensorFacts } from './schema';

const LARGEST_HEADER = 2 ** 20;

const headerSchema = z.record(
  z.string(),
  z.object({ dtype: z.string(), data_offsets: z.tuple([z.int().nonnegative(), z.int()]) }),
);

interface Encoding {
  name: string;
  bytes: number;
  decode(buffer: ArrayBuffer): Floats;
}

const ENCODINGS: Record<TensorFacts['dtype'], Encoding> = {
  float64: { name: 'F64', bytes: 8, decode: (buffer) => new Float64Array(buffer) },
  float32: { name: 'F32', bytes: 4, decode: (buffer) => new Float32Array(buffer) },
  float16: {
    name: 'F16',
    bytes: 2,
    decode: (buffer) => new Float32Array(new Float16Array(buffer)),
  },
  bfloat16: {
    name: 'BF16',
    bytes: 2,
    decode: (buffer) =>
      new Float32Array(new Uint32Array(new Uint16Array(buffer)).map((bits) => bits << 16).buffer),
  },
  bool: { name: 'BOOL', bytes: 1, decode: (buffer) => new Float32Array(new Uint8Array(buffer)) },
};

/** Reads only the bytes asked for, so that memory follows one head and not the file. */
export const safetensorsSource: TensorSource = {
  read(stored: StoredTensor, dtype, first, count) {
    const encoding = ENCODINGS[dtype];
    return withFile(stored.path, (readBytes) => {
      const headerLength = Number(new DataView(readBytes(0, 8)).getBigUint64(0, true));
      if (headerLength > LARGEST_HEADER) throw new Error('its header is too long');
      const text = new TextDecoder().decode(readBytes(8, headerLength));
      const entry = new Map(Object.entries(parseJson(headerSchema, text, stored.path))).get(
        stored.key,
      );
      if (entry?.dtype !== encoding.name)
        throw new Error(`it has no ${dtype} entry "${stored.key}"`);
      const [entryStart, entryEnd] = entry.data_offsets;
      const start = entryStart + (first - stored.start) * encoding.bytes;
      const length = count * encoding.bytes;
      if (start < entryStart || start + length > entryEnd) {
        throw new Error(`a tensor reaches outside the entry "${stored.key}"`);
      }
      return encoding.decode(readBytes(8 + headerLength + start, length));
    });
  },
};

function withFile<T>(
  path: string,
  use: (read: (at: number, length: number) => ArrayBuffer) => T,
): T {
  let file: number | undefined;
  try {
    const opened = (file = openSync(path, 'r'));
    const { size } = fstatSync(opened);
    return use((at, length) => {
      if (at + length > size) throw new Error('it is cut short');
      const bytes = new Uint8Array(length);
      readSync(opened, bytes, 0, length, at);
      return bytes.buffer;
    });
  } catch (error) {
    if (error instanceof CaptureError) throw error;
    throw new CaptureError(`${path} cannot be read: ${messageOf(error)}.`);
  } finally {
    if (file !== undefined) closeSync(file);
  }
}
