import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { Float16Array } from '@petamoriken/float16';
import * as z from 'zod';
import type { Floats } from '../model/matrix';
import type { Runs, StoredTensor } from './capture';
import { count } from './common-schema';
import { kindOf, reading } from './files';
import { parseJson } from './json';
import { pastLimit } from './limits';
import type { TensorFacts } from './schema';

const LARGEST_HEADER = 2 ** 24;
const COPIED_AT_ONCE = 2 ** 22;

const entrySchema = z.object({
  dtype: z.string(),
  shape: z.array(count),
  data_offsets: z.tuple([count, count]),
});
const headerSchema = z
  .looseObject({})
  .transform(
    (header) => new Map(Object.entries(header).filter(([name]) => name !== '__metadata__')),
  )
  .pipe(z.map(z.string(), entrySchema));

export type Entry = z.infer<typeof entrySchema>;

export interface Header {
  entries: Map<string, Entry>;
  /** Bytes that follow the header. */
  dataBytes: number;
}

interface Encoding {
  name: string;
  bytes: number;
  decode(buffer: ArrayBuffer): Floats;
}

export type StoredDtype = TensorFacts['dtype'] | 'int32' | 'int64';

export const ENCODINGS: Record<StoredDtype, Encoding> = {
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
  int32: { name: 'I32', bytes: 4, decode: (buffer) => new Float64Array(new Int32Array(buffer)) },
  int64: {
    name: 'I64',
    bytes: 8,
    decode: (buffer) => Float64Array.from(new BigInt64Array(buffer), Number),
  },
};

export function readHeader(path: string, mostBytes?: number): Header {
  return withFile(path, (header) => header, mostBytes);
}

/** Reads only the bytes asked for, so that memory follows one head and not the file. */
export function readElements(stored: StoredTensor, dtype: StoredDtype, runs: Runs): Floats {
  return ENCODINGS[dtype].decode(readBytes(stored, dtype, runs).buffer);
}

/** Storage elements `start` to `end` as they are on the disk, a piece at a time. */
export function* bytesOf(
  stored: StoredTensor,
  dtype: StoredDtype,
  start: number,
  end: number,
): Generator<Uint8Array> {
  for (let first = start; first < end; first += COPIED_AT_ONCE) {
    const count = Math.min(COPIED_AT_ONCE, end - first);
    yield readBytes(stored, dtype, { first, count, times: 1, stride: 0 });
  }
}

function readBytes(stored: StoredTensor, dtype: StoredDtype, runs: Runs): Uint8Array<ArrayBuffer> {
  const encoding = ENCODINGS[dtype];
  return withFile(stored.path, ({ entries }, readData) => {
    const entry = entries.get(stored.key);
    if (entry?.dtype !== encoding.name) throw new Error(`it has no ${dtype} entry "${stored.key}"`);
    const [entryStart, entryEnd] = entry.data_offsets;
    const start = entryStart + (runs.first - stored.start) * encoding.bytes;
    const [length, stride] = [runs.count * encoding.bytes, runs.stride * encoding.bytes];
    if (start < entryStart || start + (runs.times - 1) * stride + length > entryEnd) {
      throw new Error(`a tensor reaches outside the entry "${stored.key}"`);
    }
    const bytes = new Uint8Array(runs.times * length);
    for (let run = 0; run < runs.times; run++) {
      readData(start + run * stride, bytes.subarray(run * length, (run + 1) * length));
    }
    return bytes;
  });
}

function withFile<T>(
  path: string,
  use: (header: Header, readData: (at: number, into: Uint8Array) => void) => T,
  mostHeaderBytes = LARGEST_HEADER,
): T {
  return withOpened(path, (opened, size) => {
    const read = (at: number, into: Uint8Array, where = ' in its header'): Uint8Array => {
      if (at + into.length > size) throw new Error(`it is cut short${where}`);
      // One read gives at most 2 GiB.
      for (let done = 0; done < into.length; done += 2 ** 30) {
        readSync(opened, into.subarray(done, done + 2 ** 30), { position: at + done });
      }
      return into;
    };
    const length = Number(new DataView(read(0, new Uint8Array(8)).buffer).getBigUint64(0, true));
    if (length > LARGEST_HEADER) {
      throw new Error(
        'it does not start as a safetensors file does; write it with safetensors.torch.save_file',
      );
    }
    if (length > mostHeaderBytes)
      throw pastLimit(`The header of ${path}`, mostHeaderBytes, 'bytes');
    const text = new TextDecoder().decode(read(8, new Uint8Array(length)));
    const entries = parseJson(headerSchema, text, `The header of ${path}`);
    return use({ entries, dataBytes: size - 8 - length }, (at, into) =>
      read(8 + length + at, into, ''),
    );
  });
}

function withOpened<T>(path: string, use: (file: number, size: number) => T): T {
  return reading(path, () => {
    const stats = statSync(path);
    // Opening a pipe waits for a writer.
    if (!stats.isFile()) throw new Error(`it is a ${kindOf(stats)}`);
    const file = openSync(path, 'r');
    try {
      return use(file, stats.size);
    } finally {
      closeSync(file);
    }
  });
}
