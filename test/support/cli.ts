import { type ChildProcess, execFile } from 'node:child_process';
import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import type { Report } from '../../extension/protocol/report';
import { fromEnvironment, ROOT, SHADER_CACHE, writeFiles } from './files';
import { forkingPython } from './forking/interpreter';

export const PYTHON = fromEnvironment('ATTNSCOPE_PYTHON');

/** It lasts for the whole run, as files may share this module. Its name has a space and accents. */
const scratch = mkdtempSync(join(fromEnvironment('ATTNSCOPE_FORKS'), 'été '));

/** For `check --python`, unless the test is about how the interpreter starts or ends. */
export const QUICK_PYTHON = forkingPython(PYTHON, scratch);

export const TEST_ENV = {
  MESA_SHADER_CACHE_DIR: SHADER_CACHE,
  OMP_NUM_THREADS: '1',
  // Reading these is half of Node's start.
  NODE_EXTRA_CA_CERTS: undefined,
};

/** For a test that is about the script's process, and has no use for Dawn's start. */
export const WITHOUT_DAWN = { ATTNSCOPE_ENGINE: 'cpu' };

export interface Outcome {
  status: number | null;
  stdout: string;
  stderr: string;
  /** Standard output as JSON, which must be all that it holds. */
  readonly report: Report;
}

export function project(files: Record<string, string | Buffer> = {}): string {
  return writeFiles(mkdtempSync(join(scratch, 'project ')), files);
}

export function attnscope(
  args: string[],
  cwd: string,
  env: NodeJS.ProcessEnv = {},
): Promise<Outcome> & { child: ChildProcess } {
  const { promise, resolve } = withResolver<Outcome>();
  const options = {
    cwd,
    env: {
      ...process.env,
      XDG_CACHE_HOME: join(cwd, '.cache'),
      ...TEST_ENV,
      ...env,
    },
  };
  const child = execFile(
    process.execPath,
    [join(ROOT, 'dist', 'cli.js'), ...args],
    options,
    (_, stdout, stderr) =>
      resolve({
        status: child.exitCode,
        stdout,
        stderr,
        get report() {
          return JSON.parse(stdout);
        },
      }),
  );
  return Object.assign(promise, { child });
}

function withResolver<T>() {
  let resolve!: (value: T) => void;
  return { promise: new Promise<T>((settle) => (resolve = settle)), resolve };
}

export function check(
  script: string | Buffer,
  options: string[] = [],
  env: NodeJS.ProcessEnv = {},
  python = QUICK_PYTHON,
) {
  return attnscope(
    ['check', '--json', '--python', python, ...options, 'train.py'],
    project({ 'train.py': script }),
    env,
  );
}

/** Puts the usual imports on line 1, so that a template literal's first statement is on line 2. */
export function torchScript(body: string): string {
  return `import torch, torch.nn.functional as F; from torch import nn; torch.manual_seed(0); attend = F.scaled_dot_product_attention${body}`;
}

export function lineWith(script: string, marker: string): number {
  return script.split('\n').findIndex((line) => line.includes(marker)) + 1;
}
