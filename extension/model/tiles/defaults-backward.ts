/** The backward tiles that each release starts from. They depend on the query's head dimension. */
import { needsSmallTiles } from './defaults-forward';
import type { Setting } from './setting';
import { backwardTiles as tiles } from './sides';
import type { BackwardTiles } from './types';

const smallest = (): BackwardTiles => tiles(16, 16, 1, 4);

export function defaultBackward(setting: Setting): BackwardTiles {
  const { call, capability, isAmd, since } = setting;
  if (call.dtype === 'f32' || capability < 80) return smallest();
  if (isAmd && since('2.6')) return onAmd(setting);
  return since('2.10') ? byRange(setting) : byExactDimension(setting);
}

/** Before 2.10. */
function byExactDimension({ call: { qkDim }, capability, series, since }: Setting): BackwardTiles {
  if (qkDim <= 256 && capability >= 100 && since('2.9'))
    return tiles(32, 32, qkDim === 64 || qkDim === 128 ? 2 : 1, 4);
  if (qkDim <= 256 && capability >= 90) {
    if (qkDim === 128) return tiles(64, 128, 3, 8);
    return tiles(64, 64, qkDim === 64 ? 3 : 2, 4);
  }
  if (qkDim === 64 || (qkDim > 64 && series === '2.7')) return tiles(32, 128, 3, 4);
  if (qkDim === 128 && !since('2.7')) return tiles(64, 128, 3, 8);
  return tiles(64, 64, qkDim === 128 && capability === 80 ? 3 : 2, 4);
}

function byRange(setting: Setting): BackwardTiles {
  const { call, capability, since } = setting;
  const { qkDim } = call;
  if (qkDim > 256 || needsSmallTiles(setting)) return smallest();
  if (capability === 90) {
    if (qkDim < 64) return tiles(64, 64, 3, 4);
    return qkDim <= 128 ? tiles(64, 128, 3, 8) : tiles(64, 64, 2, 4);
  }
  const major = Math.floor(capability / 10);
  if (major >= 10 && major !== 12 && !(major === 11 && since('2.11'))) {
    if (qkDim <= 64 && since('2.14')) return tiles(32, 64, 3, 4);
    return qkDim <= 128 ? tiles(64, 128, 3, 4) : tiles(64, 64, 1, qkDim <= 192 ? 8 : 4);
  }
  if (qkDim < 64) return tiles(32, 128, 3, 4);
  if (major === 12 && qkDim > 128 && since('2.16')) return tiles(32, 32, 2, 4);
  if (major > 10 && qkDim >= 128 && since('2.11')) return tiles(64, 64, 1, 4);
  return tiles(64, 64, capability === 86 && qkDim === 128 ? 3 : 2, 4);
}

function onAmd({ call: { qkDim }, target, since }: Setting): BackwardTiles {
  if (qkDim > 256) return smallest();
  if (target === 'gfx950' && since('2.15') && (qkDim === 64 || qkDim === 128))
    return tiles(32, 128, 2, 4);
  return qkDim === 128 ? tiles(64, 128, 1, since('2.12') ? 4 : 8) : tiles(64, 64, 1, 4);
}
