import { expect, test } from 'vitest';
import { adapterName } from '../../extension/engine/gpu/adapter-name';

const NAMES = {
  'llvmpipe-llvm-23-1-1-256-bits-': 'llvmpipe (LLVM 23.1.1, 256 bits)',
  'swiftshader-device-subzero-': 'SwiftShader Device (Subzero)',
  'nvidia-h100-80gb-hbm3': 'NVIDIA H100 80GB HBM3',
  'intel-r-arc-tm-a770-graphics': 'Intel(R) Arc(TM) A770 Graphics',
};
const LISTING = Object.values(NAMES)
  .map((name) => ` * backend: 'vulkan', name: '${name}'`)
  .join('\n');

test.each(Object.entries(NAMES))('%s is named as its vendor writes it', (device, name) => {
  expect(adapterName({ device, description: 'a driver' }, LISTING)).toBe(name);
});

test('an adapter that is not listed still has a name', () => {
  expect(adapterName({ device: 'apple-m1', description: 'Metal' }, '')).toBe('apple-m1');
  expect(adapterName({ device: '', description: 'Metal' }, LISTING)).toBe('Metal');
});
