/** Writes a reproducer's folder: the script, and the tensors that it loads. */
import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { CaptureError } from '../capture/capture';
import { bytesOf, ENCODINGS } from '../capture/safetensors';
import { writeTensors } from '../capture/safetensors-writer';
import { SCRIPT_FILE, TENSOR_FILE } from '../common/constants';
import { usage } from '../common/problems';
import { messageOf } from '../model/format';
import type { Reproducer } from '../protocol/reproducer';
import type { Script } from '../reproducer/script';

export function saveReproducer(script: Script, out: string): Reproducer {
  const { storages, call, code, needsKernel, symptom, remarks } = script;
  const folder = resolve(out);
  writeInto(folder, script);
  const sizes = storages.map(({ dtype, start, end }) => (end - start) * ENCODINGS[dtype].bytes);
  return {
    version: 1,
    script: join(folder, SCRIPT_FILE),
    tensors: join(folder, TENSOR_FILE),
    bytes: sizes.reduce((sum, size) => sum + size),
    call,
    code,
    needsKernel,
    symptom,
    remarks,
  };
}

function writeInto(folder: string, { text, storages }: Script): void {
  const entries = storages.map(({ name, dtype, stored, start, end }) => ({
    name,
    dtype,
    shape: [end - start],
    chunks: bytesOf(stored, dtype, start, end),
  }));
  let written: string[] = [];
  try {
    mkdirSync(folder, { recursive: true });
    // File managers leave hidden files in a folder that looks empty.
    if (readdirSync(folder).some((name) => !name.startsWith('.')))
      throw new Error('it is not empty');
    written = [TENSOR_FILE, SCRIPT_FILE].map((name) => join(folder, name));
    writeTensors(written[0], entries);
    writeFileSync(written[1], text);
  } catch (error) {
    for (const file of written) rmSync(file, { force: true });
    if (error instanceof CaptureError) throw error;
    throw usage(
      `The reproducer cannot go in ${folder}: ${messageOf(error)}.`,
      'Choose a new or empty folder that you can write to.',
    );
  }
}
