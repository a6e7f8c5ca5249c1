/** Runs every script of a module under the probe, each in a fork, and diagnoses them. */
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { basename, delimiter, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import { referenceKernels } from '../../kernels/reference';
import { fromEnvironment, ROOT, scratchFolder } from './files';
import { captureOfFork, type Fork } from './forks';

export function runsOf(file: string, settings: Record<string, string>) {
  const [here, module] = [dirname(file), basename(file, '.py')];
  const { ATTNSCOPE_PYTHON: python = fromEnvironment('ATTNSCOPE_PYTHON'), PYTHONPATH } = {
    ...process.env,
    ...settings,
  };
  const scratch = scratchFolder();
  let ran: Record<string, Fork>;
  afterAll(scratch.remove);
  beforeAll(async () => {
    const env = {
      ...process.env,
      ATTNSCOPE_CAPTURE: scratch.path,
      OMP_NUM_THREADS: '1',
      ...settings,
      PYTHONPATH: [join(ROOT, 'extension', 'probe'), here, PYTHONPATH].join(delimiter),
      // The variants beside the runner have names that libraries import.
      PYTHONSAFEPATH: '1',
    };
    const args = [join(ROOT, 'test', 'variants', 'run.py'), module];
    const { stdout, stderr } = await promisify(execFile)(python, args, { env });
    if (stderr.includes('Traceback')) console.error(stderr);
    ran = JSON.parse(stdout.trim().split('\n').at(-1)!);
  });
  return async (name: string) => {
    const fork = ran[`${module}.${name}`];
    const capture = captureOfFork(scratch.path, name, fork);
    const options = { kernels: referenceKernels, now: () => 0, budgetMs: 1 };
    return { ...(await diagnose(capture, options)), capture, pid: fork.pid };
  };
}

/** The place of the line that ends in this comment. */
export function marked(file: string, comment: string) {
  const lines = readFileSync(file, 'utf8').split('\n');
  const line = lines.findIndex((text) => text.endsWith(`# ${comment}`)) + 1;
  return { file, line };
}
