import which from 'which';
import type { Problem } from '../../protocol/report';
import { outputOf } from '../output-of';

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
export function torchVersionIn(python: string): Promise<string | undefined> {
  const code = 'import importlib.metadata as m; print(m.version("torch"))';
  return outputOf(python, ['-c', code], { timeout: 5000 });
}
