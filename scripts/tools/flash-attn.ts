import { installOnce } from './install';
import { pipInstall } from './python';

const VERSIONS = { 'flash-attn': '2.8.3.post2', 'flash-attn-4': '4.0.0b43' };

/** Folders with the Python sources of FlashAttention 2 and 3, and of 4. They cannot be imported. */
export function ensureFlashAttn(python: string): string[] {
  // Its setup script would otherwise download or compile the CUDA kernels.
  const env = { FLASH_ATTENTION_SKIP_CUDA_BUILD: 'TRUE', FLASH_ATTENTION_FORCE_BUILD: 'TRUE' };
  return Object.entries(VERSIONS).map(([name, version]) =>
    installOnce(`${name}-${version}`, (target) => {
      pipInstall(python, target, ['--no-deps', '--no-build-isolation', `${name}==${version}`], env);
    }),
  );
}
