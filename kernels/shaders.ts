import backwardKeys from './shaders/backward-keys.wgsl';
import backwardQueries from './shaders/backward-queries.wgsl';
import common from './shaders/common.wgsl';
import forward from './shaders/forward.wgsl';
import keyTiles from './shaders/key-tiles.wgsl';
import type { Tiling } from './tiling';

const SOURCES = {
  forward: [keyTiles, forward],
  backwardQueries: [keyTiles, backwardQueries],
  backwardKeys: [backwardKeys],
};

export type Pass = keyof typeof SOURCES;

export function shaderSource(pass: Pass, tiling: Tiling): string {
  const constants = `
    const HEAD_VECS = ${tiling.headVecs}u;
    const VALUE_VECS = ${tiling.valueVecs}u;
    const GROUP = ${tiling.group}u;
    const TILE = ${tiling.tile}u;`;
  return [constants, common, ...SOURCES[pass]].join('\n');
}
