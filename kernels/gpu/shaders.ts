import common from '../shaders/common.wgsl';
import products from '../shaders/products.wgsl';
import privateProducts from '../shaders/products-private.wgsl';
import sharedProducts from '../shaders/products-shared.wgsl';
import range from '../shaders/range.wgsl';
import rowSums from '../shaders/row-sums.wgsl';
import scores from '../shaders/scores.wgsl';
import statistics from '../shaders/statistics.wgsl';
import tileSums from '../shaders/tile-sums.wgsl';
import weights from '../shaders/weights.wgsl';
import type { Tiling } from './tiling';
import { unroll } from './unroll';

const PRODUCTS = { private: privateProducts, shared: sharedProducts };

export const PASSES = [
  'range',
  'products',
  'tileSums',
  'rowSums',
  'weights',
  'statistics',
] as const;
export type Pass = (typeof PASSES)[number];

export function shaderSource(pass: Pass, tiling: Tiling): string {
  const files: Record<Pass, string[]> = {
    range: [range],
    products: [products, PRODUCTS[tiling.products]],
    tileSums: [scores, tileSums],
    rowSums: [scores, rowSums],
    weights: [scores, weights],
    statistics: [scores, statistics],
  };
  const constants = {
    TILE: `${tiling.tile}u`,
    QUADS: `${tiling.quads}u`,
    LANES: `${tiling.lanes}u`,
    IS_ON_CPU: String(tiling.products === 'private'),
  };
  const declared = Object.entries(constants).map(([name, value]) => `const ${name} = ${value};`);
  return unroll([...declared, common, ...files[pass]].join('\n'));
}
