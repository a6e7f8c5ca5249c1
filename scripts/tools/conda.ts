import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import which from 'which';
import { announce, run, TOOLS } from './run';

export function condaClient(): string | undefined {
  return ['micromamba', 'mamba', 'conda']
    .map((name) => which.sync(name, { nothrow: true }))
    .find((path) => path !== null);
}

/** Fills `.tools/<name>` once. An interrupted install leaves no stamp, and so starts again. */
export function installOnce(name: string, install: (folder: string) => void): string {
  const folder = join(TOOLS, name);
  const stamp = join(folder, '.installed');
  if (!existsSync(stamp)) {
    announce(`Installing ${name} into .tools`);
    rmSync(folder, { recursive: true, force: true });
    install(folder);
    writeFileSync(stamp, '');
  }
  return folder;
}

export function condaCreate(client: string, prefix: string, packages: string[]): void {
  run(client, [
    'create',
    '--yes',
    '--quiet',
    '--prefix',
    prefix,
    '--override-channels',
    '--channel',
    'conda-forge',
    ...packages,
  ]);
}
