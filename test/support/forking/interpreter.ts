import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

const quoted = (word: string) => `'${word.replaceAll("'", `'\\''`)}'`;

/**
 * A program that runs a script as `python` does under `check`, but spares it the import of torch,
 * which is most of a check's time. Removing `folder` ends what it has started.
 */
export function forkingPython(python: string, folder: string): string {
  // Windows cannot fork, and macOS's frameworks do not survive it.
  if (process.platform !== 'linux') return python;
  const client = join(import.meta.dirname, 'client.py');
  const command = [python, '-I', '-S', client, folder, String(process.pid)].map(quoted).join(' ');
  const program = join(folder, 'python');
  writeFileSync(program, `#!/bin/sh\nexec ${command} "$@"\n`, { mode: 0o755 });
  return program;
}
