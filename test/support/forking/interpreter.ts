import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fromEnvironment } from '../files';

const quoted = (word: string) => `'${word.replaceAll("'", `'\\''`)}'`;

/**
 * Writes a program into `folder` that runs a script as `python` does under `check`, but spares it
 * the import of torch, which is most of a check's time.
 */
export function forkingPython(python: string, folder: string): string {
  // Windows cannot fork, and macOS's frameworks do not survive it.
  if (process.platform !== 'linux') return python;
  const client = join(import.meta.dirname, 'client.py');
  const [servers, vitest] = [fromEnvironment('ATTNSCOPE_FORKS'), String(process.ppid)];
  const command = [python, '-I', '-S', client, servers, vitest].map(quoted).join(' ');
  const program = join(folder, 'python');
  writeFileSync(program, `#!/bin/sh\nexec ${command} "$@"\n`, { mode: 0o755 });
  return program;
}
