import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { buildSync } from 'esbuild';
import type { Job, Note } from './worker';

const HEAP_MB = 512;
/** A round takes milliseconds. This only turns a hang into a message. */
const HUNG_AFTER_MS = 20_000;

/** A round is a fault unless it is diagnosed and drawn, or refused with the name of a file. */
export async function fuzz(job: Job, onFault: (fault: string) => void) {
  const outfile = `${job.folder}.mjs`;
  const entryPoints = [join(import.meta.dirname, 'worker.ts')];
  buildSync({ entryPoints, outfile, bundle: true, platform: 'node', format: 'esm' });
  const tally = { opened: 0, refused: 0 };
  for (let first = job.first; first < job.end;) {
    let current = '';
    const worker = new Worker(outfile, {
      workerData: { ...job, first },
      resourceLimits: { maxOldGenerationSizeMb: HEAP_MB },
    });
    const watchdog = setTimeout(() => {
      onFault(`${current}\nhung`);
      void worker.terminate();
    }, HUNG_AFTER_MS);
    worker.on('message', (note: Note) => {
      watchdog.refresh();
      if ('outcome' in note) tally[note.outcome]++;
      else if ('fault' in note) onFault(`${current}\n${note.fault}`);
      else [current, first] = [`Round ${note.round}: ${note.changes.join('; ')}`, note.round + 1];
    });
    worker.on('error', (error) => {
      onFault(`${current}\n${error.stack}`);
      first++;
    });
    await new Promise((resolve) => worker.on('exit', resolve));
    clearTimeout(watchdog);
    if (!current) break;
  }
  return tally;
}
