import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import which from 'which';
import type { Problem } from '../protocol/report';

export const NO_PYTHON: Problem = {
  code: 'no-python',
  message: 'No Python interpreter was found.',
  nextStep: 'Install Python with PyTorch, or choose the interpreter that you train with.',
};

export function pythonOnPath(): string | undefined {
  // On Windows, python3 is usually the Store's placeholder.
  const names = process.platform === 'win32' ? ['python', 'python3'] : ['python3', 'python'];
  return names.map((name) => which.sync(name, { nothrow: true })).find((path) => path !== null);
}

/** From its metadata, since importing it takes seconds. Undefined where there is none. */
export async function torchVersionIn(python: string): Promise<string | undefined> {
  const code = 'import importlib.metadata as m; print(m.version("torch"))';
  try {
    const options = { timeout: 5000, windowsHide: true };
    return (await promisify(execFile)(python, ['-c', code], options)).stdout.trim();
  } catch {
    return undefined;
  }
}
