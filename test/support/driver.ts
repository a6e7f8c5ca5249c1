import { environmentFor, softwareDrivers } from '../../extension/engine/drivers';
import { ROOT, SHADER_CACHE } from './files';

/** Leaves out LLVM's optimiser, which is three quarters of the time that lavapipe takes to compile. */
export const QUICK_SHADERS = { GALLIVM_PERF: 'nopt' };

/** Outside the checkout an engine would miss this, and take SwiftShader, which caches no shaders. */
export function driverInTools(): NodeJS.ProcessEnv {
  const driver = softwareDrivers(ROOT, {}).find((file) => file.startsWith(ROOT));
  return driver ? { ...environmentFor(driver), MESA_SHADER_CACHE_DIR: SHADER_CACHE } : {};
}
