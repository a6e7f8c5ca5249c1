import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { withPythonTools } from '../../scripts/tools/python';
import { fromEnvironment, ROOT } from './files';

/** Runs Python with the real safetensors library, and returns what it prints. */
export function withSafetensors(args: string[], cwd: string): string {
  const python = fromEnvironment('ATTNSCOPE_PYTHON');
  return execFileSync(python, args, { cwd, env: withPythonTools(python), encoding: 'utf8' });
}

export function writeTensorFiles(folder: string): void {
  withSafetensors([join(ROOT, 'test/cli/scripts/tensor_files.py')], folder);
}
