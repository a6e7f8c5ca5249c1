/** What a machine lacks when Dawn does not start, from the loader's error. */
import { release } from 'node:os';

export const COULD_NOT_START = 'Dawn could not start';

export interface System {
  platform: NodeJS.Platform;
  /** Of the kernel. */
  release: string;
}

/** Darwin 24 is macOS 15. */
const FIRST_DARWIN = 24;

export function whatDawnNeeds(
  reason: string,
  system: System = { platform: process.platform, release: release() },
): string {
  const { platform } = system;
  if (platform === 'darwin') {
    const isOld = Number.parseInt(system.release) < FIRST_DARWIN;
    return isOld || /Symbol not found|newer than running OS/.test(reason)
      ? 'Dawn needs macOS 15 or newer, and is built for macOS 26. Update macOS.'
      : 'Dawn needs a GPU with Metal, which a virtual machine may lack.';
  }
  if (platform === 'win32') {
    // Windows words this error in the user's language, and Node adds the file's name.
    return /dawn\.node|module could not be found/i.test(reason)
      ? 'Dawn needs the Visual C++ runtime. Install the latest Microsoft Visual C++ Redistributable.'
      : "Dawn needs Direct3D 12. Update your GPU's driver.";
  }
  if (/\bGLIBC_[\d.]+' not found|ld-linux/.test(reason))
    return 'Dawn needs glibc 2.34 or newer, as in Ubuntu 22.04. Use a newer system or container.';
  if (/(GLIBCXX|CXXABI)_[\d.]+' not found|libstdc\+\+/.test(reason)) {
    return 'Dawn needs the libstdc++ of GCC 12 or newer (GLIBCXX_3.4.30). Install one, as with `conda install -c conda-forge libstdcxx`, and put its folder on LD_LIBRARY_PATH.';
  }
  return "Dawn needs libvulkan1 and your GPU's Vulkan driver. Install them.";
}
