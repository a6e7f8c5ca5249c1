/** Runs every script of a module here under the probe, each in a fork, and diagnoses them. */
import { execFile } from 'node:child_process';
import { mkdirSync, readFileSync, renameSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import { readCapture, writeManifest } from '../../extension/capture/folder';
import { referenceKernels } from '../../kernels/reference';
import { fromEnvironment, ROOT, scratchFolder } from '../support/files';

const here = import.meta.dirname;

export function runsOf(module: string, settings: Record<string, string>) {
  const scratch = scratchFolder();
  let ran: Record<string, { pid: number; status: number }>;
  afterAll(scratch.remove);
  beforeAll(async () => {
    const env = {
      ...process.env,
      PYTHONPATH: [join(ROOT, 'extension', 'probe'), here, process.env.PYTHONPATH].join(delimiter),
      ATTNSCOPE_CAPTURE: scratch.path,
      OMP_NUM_THREADS: '1',
      ...settings,
    };
    const args = [join(ROOT, 'test', 'variants', 'run.py'), module];
    const python = fromEnvironment('ATTNSCOPE_PYTHON');
    const { stdout, stderr } = await promisify(execFile)(python, args, { env });
    if (stderr.includes('Traceback')) console.error(stderr);
    ran = JSON.parse(stdout);
  });
  return async (name: string) => {
    const { pid, status } = ran[`${module}.${name}`];
    const folder = join(scratch.path, name);
    mkdirSync(join(folder, 'processes'), { recursive: true });
    renameSync(join(scratch.path, 'processes', String(pid)), join(folder, 'processes', '1'));
    const exit = status < 0 ? { code: null, signal: `${-status}` } : { code: status, signal: null };
    writeManifest(folder, { command: ['python'], cwd: here, exit });
    const capture = readCapture(folder);
    const options = { kernels: referenceKernels, now: () => 0, budgetMs: 1 };
    return { ...(await diagnose(capture, options)), capture };
  };
}

/** The place of the line that ends in this comment. */
export function marked(file: string, comment: string) {
  const lines = readFileSync(join(here, file), 'utf8').split('\n');
  const line = lines.findIndex((text) => text.endsWith(`# ${comment}`)) + 1;
  return { file: join(here, file), line };
}
