import { closeSync, openSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { sizeOf } from '../model/heads';
import { ENCODINGS, type Entry, type StoredDtype } from './safetensors';

export interface TensorToWrite {
  name: string;
  dtype: StoredDtype;
  shape: number[];
  chunks: Iterable<NodeJS.ArrayBufferView>;
}

/** The file appears whole or not at all. */
export function writeTensors(path: string, tensors: TensorToWrite[]): void {
  // Widest first keeps every entry aligned to its element size.
  const ordered = tensors.toSorted((a, b) => ENCODINGS[b.dtype].bytes - ENCODINGS[a.dtype].bytes);
  let offset = 0;
  const entries = ordered.map(({ name, dtype, shape }): [string, Entry] => {
    const { name: code, bytes } = ENCODINGS[dtype];
    return [
      name,
      { dtype: code, shape, data_offsets: [offset, (offset += sizeOf(shape) * bytes)] },
    ];
  });
  const json = JSON.stringify(Object.fromEntries(entries));
  const header = json.padEnd(8 * Math.ceil(json.length / 8));
  const partial = `${path}.${process.pid}.partial`;
  const file = openSync(partial, 'w');
  try {
    try {
      writeFileSync(file, BigUint64Array.of(BigInt(header.length)));
      writeFileSync(file, header);
      for (const { chunks } of ordered) for (const chunk of chunks) writeFileSync(file, chunk);
    } finally {
      closeSync(file);
    }
    renameSync(partial, path);
  } finally {
    rmSync(partial, { force: true });
  }
}

export function writeFloat32(
  path: string,
  tensors: Record<string, { shape: number[]; values: Float32Array }>,
): void {
  writeTensors(
    path,
    Object.entries(tensors).map(([name, { shape, values }]) => ({
      name,
      shape,
      dtype: 'float32',
      chunks: [values],
    })),
  );
}
