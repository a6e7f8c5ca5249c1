import { environmentFor, softwareDrivers } from '../../extension/engine/gpu/drivers';
import { ROOT, SHADER_CACHE } from './files';

/** Outside the checkout an engine would miss this, and take SwiftShader, which caches no shaders. */
export function driverInTools(): NodeJS.ProcessEnv {
  const driver = softwareDrivers(ROOT, {}).find((file) => file.startsWith(ROOT));
  return driver ? { ...environmentFor(driver), MESA_SHADER_CACHE_DIR: SHADER_CACHE } : {};
}
