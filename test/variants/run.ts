import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { fromEnvironment, ROOT } from '../support/files';
import type { Fork } from '../support/forks';

/** Modules of variants or paths of scripts, under the probe, shared among `lanes` interpreters. */
export async function runInForks(
  sources: string[],
  capture: string,
  lanes = 1,
  more: NodeJS.ProcessEnv = {},
) {
  const env = {
    ...process.env,
    ...more,
    PYTHONPATH: [join(ROOT, 'extension', 'probe'), more.PYTHONPATH ?? process.env.PYTHONPATH].join(
      ':',
    ),
    ATTNSCOPE_CAPTURE: capture,
    OMP_NUM_THREADS: '1',
  };
  const outputs = await Promise.all(
    Array.from({ length: lanes }, (_, lane) =>
      promisify(execFile)(
        fromEnvironment('ATTNSCOPE_PYTHON'),
        [join(import.meta.dirname, 'run.py'), ...sources.filter((_, at) => at % lanes === lane)],
        { env, maxBuffer: Infinity },
      ),
    ),
  );
  return {
    ran: Object.assign({}, ...outputs.map(({ stdout }) => JSON.parse(stdout))) as Record<
      string,
      Fork
    >,
    errors: outputs.map(({ stderr }) => stderr).join(''),
  };
}
