import { join } from 'node:path';
import which from 'which';
import { condaClient, condaCreate } from './conda';
import { installOnce } from './install';

export function ensureCodeServer(): string {
  const onPath = which.sync('code-server', { nothrow: true });
  if (onPath) return onPath;
  const prefix = installOnce('code-server', (folder) => {
    const conda = condaClient();
    if (!conda)
      throw new Error(
        'The browser tests need code-server: install it, or a conda client such as micromamba.',
      );
    condaCreate(conda, folder, ['code-server=4.114']);
  });
  return join(prefix, 'bin', 'code-server');
}
