import backwardKeys from './shaders/backward-keys.wgsl';
import backwardQueries from './shaders/backward-queries.wgsl';
import common from './shaders/common.wgsl';
import forward from './shaders/forward.wgsl';
import tile from './shaders/tile.wgsl';
import { GROUP, TILE_BLOCKS } from './tiling';

const PASSES = { forward, backwardQueries, backwardKeys };

export type Pass = keyof typeof PASSES;

export function shaderSource(pass: Pass): string {
  const constants = `const GROUP = ${GROUP}u; const TILE_BLOCKS = ${TILE_BLOCKS}u;`;
  return [constants, common, tile, PASSES[pass]].join('\n');
}
