import { basename } from 'node:path';
import which from 'which';
import { run } from './run';

export function condaClient(): string | undefined {
  return ['micromamba', 'mamba', 'conda']
    .map((name) => which.sync(name, { nothrow: true }))
    .find((path) => path !== null);
}

export function condaCreate(client: string, prefix: string, packages: string[]): void {
  run(client, [
    'create',
    '--yes',
    '--quiet',
    // Few of the modules are ever imported, and Python compiles those then.
    ...(basename(client).startsWith('micromamba') ? ['--no-pyc'] : []),
    '--prefix',
    prefix,
    '--override-channels',
    '--channel',
    'conda-forge',
    ...packages,
  ]);
}
