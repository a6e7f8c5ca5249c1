/** Runs rounds in a thread, which can be given a small heap and be stopped if it hangs. */
import { rmSync } from 'node:fs';
import { parentPort, workerData } from 'node:worker_threads';
import { CaptureError } from '../../../extension/capture/capture';
import { seededRandom } from '../../support/heads';
import { writeFiles } from '../../support/files';
import { exercise } from './exercise';
import { filesOf, mutated } from './mutations';

export interface Job {
  seeds: string[];
  folder: string;
  first: number;
  end: number;
}

export type Note =
  { round: number; changes: string[] } | { outcome: 'opened' | 'refused' } | { fault: string };

const MOST_BUFFER_BYTES = 2 ** 29;
const { seeds, folder, first, end } = workerData as Job;
const originals = seeds.map(filesOf);
const post = (note: Note) => parentPort!.postMessage(note);

for (let round = first; round < end; round++) {
  const random = seededRandom(round);
  // Neighbouring seeds begin alike.
  for (let skipped = 0; skipped < 3; skipped++) random();
  const { files, changes } = mutated(originals, random);
  post({ round, changes });
  rmSync(folder, { recursive: true, force: true });
  writeFiles(folder, files);
  try {
    await exercise(folder, ['', 'a100', 'l4', 'mi250x'][round % 4]);
    const bytes = process.memoryUsage().arrayBuffers;
    post(bytes > MOST_BUFFER_BYTES ? { fault: `${bytes} bytes` } : { outcome: 'opened' });
  } catch (error) {
    const isRefusal = error instanceof CaptureError && error.message.includes(folder);
    post(isRefusal ? { outcome: 'refused' } : { fault: String((error as Error).stack) });
  }
}
