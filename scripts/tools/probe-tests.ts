import { delimiter } from 'node:path';
import { ensureFlashAttn } from './flash-attn';
import { ensureTensorboard, withPythonTools } from './python';

/** The environment in which `python -m pytest` runs the probe's tests. */
export function forProbeTests(python: string): NodeJS.ProcessEnv {
  const env = withPythonTools(python);
  return {
    ...env,
    PYTHONPATH: [env.PYTHONPATH, ensureTensorboard(python)].join(delimiter),
    ATTNSCOPE_FLASH_ATTN: ensureFlashAttn(python).join(delimiter),
  };
}
