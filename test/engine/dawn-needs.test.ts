import { expect, test } from 'vitest';
import { whatDawnNeeds } from '../../extension/engine/gpu/dawn-needs';

const NO_ADAPTER = 'it found no GPU or software Vulkan driver';

test.each([
  ['linux', '5.14', "/lib64/libstdc++.so.6: version `GLIBCXX_3.4.30' not found", 'GCC 12'],
  ['linux', '4.18', "/lib64/libm.so.6: version `GLIBC_2.34' not found", 'glibc 2.34'],
  ['linux', '6.8', NO_ADAPTER, 'libvulkan1'],
  ['darwin', '23.6.0', 'its driver ended with SIGABRT', 'macOS 15'],
  ['darwin', '24.1.0', 'dlopen(dawn.node, 0x0001): Symbol not found: _OBJC_CLASS', 'Update macOS'],
  ['darwin', '25.0.0', NO_ADAPTER, 'Metal'],
  ['win32', '10.0', 'Das angegebene Modul wurde nicht gefunden. C:\\dawn.node', 'Visual C++'],
  ['win32', '10.0', NO_ADAPTER, 'Direct3D 12'],
] as const)('on %s %s, "%s" asks for %s', (platform, release, reason, need) => {
  expect(whatDawnNeeds(reason, { platform, release })).toContain(need);
});
