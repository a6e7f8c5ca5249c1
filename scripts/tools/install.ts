import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { announce, TOOLS } from './run';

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
