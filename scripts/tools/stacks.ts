/** Training frameworks for test/stacks. Each is a folder for PYTHONPATH, and brings no torch. */
import { join } from 'node:path';
import { installOnce } from './install';
import { pipInstall, tagOf } from './python';

const LIGHTNING_VERSION = '2.6.6';
const DEEPSPEED_VERSION = '0.20.4';

export function ensureLightning(python: string): string {
  const folder = installOnce(`lightning-${LIGHTNING_VERSION}-${tagOf(python)}`, (parent) => {
    const needed = ['lightning-utilities', 'torchmetrics', 'pyyaml', 'tqdm'];
    const packages = [`lightning==${LIGHTNING_VERSION}`, ...needed];
    pipInstall(python, join(parent, 'site-packages'), ['--no-deps', ...packages]);
  });
  return join(folder, 'site-packages');
}

export function ensureDeepSpeed(python: string): string {
  const folder = installOnce(`deepspeed-${DEEPSPEED_VERSION}-${tagOf(python)}`, (parent) => {
    const target = join(parent, 'site-packages');
    pipInstall(python, target, ['--no-deps', `deepspeed==${DEEPSPEED_VERSION}`]);
    const needed = ['einops', 'hjson', 'msgpack', 'psutil', 'py-cpuinfo', 'pydantic', 'tqdm'];
    pipInstall(python, target, ['--upgrade', ...needed]);
  });
  return join(folder, 'site-packages');
}
