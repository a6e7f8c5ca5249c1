/** The forward tiles that each release starts from. They depend on the query's head dimension. */
import type { Setting } from './setting';
import { forwardTiles as tiles } from './sides';
import type { ForwardTiles } from './types';

/** By head dimension, which must match exactly: 96 does not get the tiles of 128. */
type Table = Partial<Record<number, ForwardTiles>>;

export function defaultForward(setting: Setting): ForwardTiles {
  // 2.5 has no tiles of AMD's own, and takes its data-centre GPUs for Hopper.
  return setting.isAmd && setting.since('2.6') ? onAmd(setting) : onNvidia(setting);
}

/** From 2.16, sm_10x gets no tile of 64 rows at such head dimensions, since Triton miscompiles it. */
export function needsSmallTiles({ call, capability, isAmd, since }: Setting): boolean {
  const isSm10x = !isAmd && Math.floor(capability / 10) === 10;
  return since('2.16') && isSm10x && Math.max(call.qkDim, call.vDim) > 256;
}

function onNvidia(setting: Setting): ForwardTiles {
  const { call, capability, since } = setting;
  const isFloat = call.dtype === 'f32';
  if (needsSmallTiles(setting)) return isFloat ? tiles(32, 16, 3, 4) : tiles(32, 32, 2, 4);
  if (call.qkDim > 256 || (capability < 80 && !since('2.6')))
    return isFloat ? tiles(32, 16, 3, 4) : tiles(64, 32, 3, 4);
  const otherwise = tiles(isFloat || since('2.10') ? 64 : 128, 64, 3, 4);
  return nvidiaTable(setting)[call.qkDim] ?? otherwise;
}

function nvidiaTable(setting: Setting): Table {
  const { capability, since } = setting;
  if (capability < 80) return {};
  if (capability < 90) return ampere(setting);
  if (capability === 90 || !since('2.9')) return hopper(setting);
  return capability >= (since('2.11') ? 110 : 120) ? sm120(setting) : sm100(setting);
}

function ampere({ call, since }: Setting): Table {
  if (call.dtype === 'f32')
    return { 64: tiles(128, 32, 3, 4), 128: tiles(128, 32, 3, 4), 256: tiles(64, 16, 3, 4) };
  return {
    64: tiles(128, 64, 3, 4),
    128: tiles(128, 64, 3, 8),
    192: since('2.13') ? tiles(128, 32, 2, 8) : undefined,
    256: tiles(32, 64, 3, 4),
  };
}

function hopper({ call, since }: Setting): Table {
  if (call.dtype === 'f32')
    return {
      64: tiles(128, 32, 3, 4),
      128: tiles(32, 64, 3, 4),
      192: since('2.12') ? tiles(32, 64, 1, 8) : undefined,
      256: tiles(32, 32, 3, 4),
    };
  return {
    64: tiles(128, 128, 3, 4),
    128: tiles(128, call.dtype === 'f16' && !since('2.9') ? 128 : 64, 3, 8),
    256: tiles(64, 32, 3, 4),
  };
}

function sm100(setting: Setting): Table {
  const { call, since } = setting;
  const isFloat = call.dtype === 'f32';
  const at192 = isFloat ? tiles(32, 64, 2, 4) : tiles(128, 128, 1, 8);
  return {
    ...hopper(setting),
    ...(!isFloat && since('2.14') && { 64: tiles(128, 64, 3, 4), 128: tiles(128, 128, 2, 8) }),
    192: since('2.10') ? at192 : undefined,
  };
}

function sm120({ call }: Setting): Table {
  return call.dtype === 'f32'
    ? { 64: tiles(128, 32, 2, 4), 128: tiles(128, 32, 2, 4), 256: tiles(64, 16, 2, 4) }
    : { 64: tiles(128, 64, 2, 4), 128: tiles(128, 64, 2, 8), 256: tiles(32, 64, 2, 4) };
}

function onAmd({ call: { dtype, qkDim }, series, target, since }: Setting): ForwardTiles {
  const isTabled = [64, 128, 256].includes(qkDim);
  // From 2.13 each GPU has its own table, and gfx90a has none.
  const hasTable = isTabled && (!since('2.13') || target === 'gfx942' || target === 'gfx950');
  if (dtype === 'f32') {
    if (qkDim > 256) return tiles(32, 16, 1, 4);
    if (!hasTable) return tiles(64, 64, 1, 4);
    return qkDim === 256 ? tiles(64, 16, 1, 4) : tiles(128, 32, 1, 4);
  }
  if (qkDim > 256) return tiles(64, 32, series === '2.12' ? 2 : 1, 4);
  const rows = qkDim === 256 ? 32 : 128;
  if (!since('2.12')) return tiles(rows, 64, 1, qkDim === 256 && dtype === 'f16' ? 4 : 8);
  if (!since('2.13'))
    return tiles(rows, 64, 2, qkDim === 256 || (isTabled && dtype === 'bf16') ? 4 : 8);
  if (!hasTable) return tiles(128, 64, 1, 4);
  if (target === 'gfx950') return tiles(rows, 64, 2, 4);
  const fewerRows = Math.min(rows, 64);
  return dtype === 'bf16' ? tiles(fewerRows, 64, 2, 8) : tiles(fewerRows, 32, 1, 8);
}
