import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';

const SWIFTSHADER = 'vk_swiftshader_icd.json';

/** Software Vulkan drivers that are on the machine but unknown to its loader, fastest first. */
export function softwareDrivers(packageRoot: string, env: NodeJS.ProcessEnv): string[] {
  const condaPrefixes = [join(packageRoot, '.tools', 'vulkan'), env.CONDA_PREFIX];
  const lavapipe = condaPrefixes.flatMap((prefix) => {
    const folder = prefix && join(prefix, 'share', 'vulkan', 'icd.d');
    if (!folder || !existsSync(folder)) return [];
    return readdirSync(folder)
      .filter((name) => name.startsWith('lvp_icd'))
      .map((name) => join(folder, name));
  });
  // Every Chromium carries SwiftShader, desktop VS Code included.
  const browsers = [
    env.ATTNSCOPE_HOST && dirname(env.ATTNSCOPE_HOST),
    '/usr/lib/chromium',
    '/opt/google/chrome',
  ];
  const swiftShader = browsers.flatMap((folder) => (folder ? [join(folder, SWIFTSHADER)] : []));
  return [...lavapipe, ...swiftShader.filter((file) => existsSync(file))];
}

export function environmentFor(driver: string): NodeJS.ProcessEnv {
  return {
    VK_ICD_FILENAMES: driver,
    // Otherwise Dawn takes Direct3D on Windows and Metal on macOS, which have no such drivers.
    DAWNNODE_BACKEND: 'vulkan',
    // Mesa's device-select layer would load the system's libraries ahead of the driver's own.
    NODEVICE_SELECT: '1',
  };
}
