/** Dawn's Linux build writes only SPIR-V, so wgpu's translator, naga, writes the other two. */
import { parseWgsl, validate, writeHlsl, writeMsl } from 'naga-wasm';
import { expect, test } from 'vitest';
import { PASSES, shaderSource } from '../../kernels/gpu/shaders';
import { TILINGS } from '../../kernels/gpu/tiling';

const shaders = PASSES.flatMap((pass) =>
  Object.entries(TILINGS).map(([name, tiling]) => [pass, name, tiling] as const),
);

test.each(shaders)('%s with %s becomes HLSL and Metal', (pass, _, tiling) => {
  const module = parseWgsl(shaderSource(pass, tiling));
  const info = validate(module);
  expect(writeHlsl(module, info, { shaderModel: '6_0' })).toContain('[numthreads(');
  expect(writeMsl(module, info, {})).toMatch(/kernel\W+void/);
});
