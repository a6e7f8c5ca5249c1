import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { environmentFor, softwareDrivers } from '../../extension/engine/gpu/drivers';
import { condaClient, condaCreate } from './conda';
import { installOnce } from './install';
import { ROOT, succeeds } from './run';

/** Environments in which Dawn finds an adapter, by a short name. Needs a build. */
export function workingAdapters(): Map<string, NodeJS.ProcessEnv> {
  const candidates = new Map<string, NodeJS.ProcessEnv>([['default', {}]]);
  for (const driver of softwareDrivers(ROOT, process.env)) {
    const name = driver.includes('lvp_icd') ? 'lavapipe' : 'swiftshader';
    if (!candidates.has(name)) candidates.set(name, environmentFor(driver));
  }
  const trial = [join(ROOT, 'dist', 'try-adapter.js')];
  return new Map(
    [...candidates].filter(([, env]) =>
      succeeds(process.execPath, trial, { env: { ...process.env, ...env } }),
    ),
  );
}

/** Installs lavapipe where the machine has no adapter of its own. The engine finds it in `.tools`. */
export function ensureVulkan(): void {
  const conda = condaClient();
  if (process.platform !== 'linux' || !conda || workingAdapters().has('default')) return;
  const prefix = installOnce('vulkan', (folder) => {
    condaCreate(conda, folder, ['mesa-lavapipe', 'libvulkan-loader']);
    // Alone in a folder, so that putting it on the library path shadows nothing else.
    mkdirSync(join(folder, 'loader'));
    symlinkSync(join(folder, 'lib', 'libvulkan.so.1'), join(folder, 'loader', 'libvulkan.so.1'));
  });
  if (workingAdapters().size > 0) return;
  process.env.LD_LIBRARY_PATH = [join(prefix, 'loader'), process.env.LD_LIBRARY_PATH]
    .filter(Boolean)
    .join(':');
}
