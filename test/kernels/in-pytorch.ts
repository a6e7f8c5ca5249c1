import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import type { Head } from '../../kernels/attention';
import { fromEnvironment } from '../support/files';
import type { Results } from '../support/heads';

/** The last three run on CUDA. */
type Method = 'plain' | 'terms' | 'math' | 'cpu-flash' | 'flash' | 'efficient' | 'cudnn';
export type Job = [head: Head, method: Method, dtype: string];

export function inPyTorch(jobs: Job[]): Results[] {
  const input = JSON.stringify(jobs, (_, value) =>
    ArrayBuffer.isView(value)
      ? Buffer.from(Float64Array.from(value as Float32Array).buffer).toString('base64')
      : value,
  );
  const script = join(import.meta.dirname, 'in_pytorch.py');
  const output = execFileSync(fromEnvironment('ATTNSCOPE_PYTHON'), [script], {
    input,
    maxBuffer: 2 ** 29,
  });
  return JSON.parse(output.toString(), (_, value) =>
    typeof value === 'string'
      ? new Float64Array(Uint8Array.from(Buffer.from(value, 'base64')).buffer)
      : value,
  );
}

let queued: Job[] = [];
const answered = new Map<Job, Results>();

/** As `inPyTorch`, but jobs that are queued as a file loads share one import of torch. */
export function laterInPyTorch(jobs: Job[]): () => Results[] {
  queued.push(...jobs);
  return () => {
    if (queued.length > 0) inPyTorch(queued).forEach((each, at) => answered.set(queued[at], each));
    queued = [];
    return jobs.map((job) => answered.get(job)!);
  };
}
