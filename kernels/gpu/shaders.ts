import backwardKeys from '../shaders/backward-keys.wgsl';
import backwardQueries from '../shaders/backward-queries.wgsl';
import common from '../shaders/common.wgsl';
import finish from '../shaders/finish.wgsl';
import forward from '../shaders/forward.wgsl';
import privateProducts from '../shaders/products-private.wgsl';
import sharedProducts from '../shaders/products-shared.wgsl';
import scores from '../shaders/scores.wgsl';
import statistics from '../shaders/statistics.wgsl';
import type { Tiling } from './tiling';
import { unroll } from './unroll';

const PASSES = { forward, finish, backwardQueries, backwardKeys, statistics };
const PRODUCTS = { private: privateProducts, shared: sharedProducts };

export type Pass = keyof typeof PASSES;

export function shaderSource(pass: Pass, tiling: Tiling, width: number): string {
  const { products, tile, quads, lanes } = tiling;
  // Past 128, the unrolled loops would take twice as long to compile, and run no faster.
  const constants = {
    TILE: tile,
    QUADS: width > 128 ? 1 : quads,
    LANES: lanes,
    WIDTH: width,
  };
  const declared = Object.entries(constants).map(([name, value]) => `const ${name} = ${value}u;`);
  return unroll([...declared, common, scores, PRODUCTS[products], PASSES[pass]].join('\n'));
}
