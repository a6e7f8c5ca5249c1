import { spawnSync, type SpawnSyncOptions } from 'node:child_process';
import { join, resolve } from 'node:path';

export const ROOT = resolve(import.meta.dirname, '..', '..');
/** Ignored by git. Holds whatever the machine lacked. */
export const TOOLS = join(ROOT, '.tools');

export function run(program: string, args: string[], options: SpawnSyncOptions = {}): void {
  const { status, error } = spawnSync(program, args, { stdio: 'inherit', ...options });
  if (status === 0) return;
  console.error(`\nFailed: ${[program, ...args].join(' ')}${error ? ` (${error.message})` : ''}`);
  process.exit(status ?? 1);
}

export function succeeds(program: string, args: string[], options: SpawnSyncOptions = {}): boolean {
  return spawnSync(program, args, { stdio: 'ignore', ...options }).status === 0;
}

/** Through npm's own script, which needs no shell on Windows. */
export function npm(args: string[]): void {
  const cli = process.env.npm_execpath;
  if (cli) run(process.execPath, [cli, ...args]);
  else run('npm', args);
}

export function announce(text: string): void {
  console.log(`\n== ${text}`);
}
