/** The decoding kernel, which takes the forward pass of a short query. Backward has no such kernel. */
import { powerOfTwo } from '../multiples';
import { type Attempt, withOptions } from './attempt';
import {
  blockSizeOf,
  discarded,
  illegal,
  uncompilable,
  undivided,
  undividingSide,
  unlaunchable,
} from './legality';
import { backendOf } from './options';
import type { Setting } from './setting';
import { forwardTiles, isPowerOfTwo } from './sides';
import type { ForwardTiles, KernelOptions, Refusal } from './types';

export const SHORT_QUERY = 128;

const AVOID_DYNAMIC =
  'Add FORCE_USE_FLEX_ATTENTION=True to kernel_options, or compile without dynamic=True.';

const groupOf = ({ call }: Setting): number => call.groupSize ?? 1;

function canDecode(setting: Setting): boolean {
  const { call, since } = setting;
  if (call.queries >= SHORT_QUERY || call.options.FORCE_USE_FLEX_ATTENTION) return false;
  if (since('2.7') && call.isFullyDynamic) return false;
  return !since('2.9') || isPowerOfTwo(groupOf(setting));
}

export function usesDecoding(setting: Setting): boolean {
  const backend = backendOf(setting);
  return backend === 'TRITON_DECODE' || (backend === 'AUTO' && canDecode(setting));
}

/** Why a call that goes to the decoding kernel gets none, whatever the tiles. */
export function refusedDecoding(setting: Setting): Refusal | undefined {
  if (!canDecode(setting))
    return illegal(
      `BACKEND="TRITON_DECODE" needs fewer than ${SHORT_QUERY} queries, a static batch and a power of two of query heads for each key head.`,
      'Remove BACKEND.',
    );
  if (setting.call.isFullyDynamic)
    return discarded(
      `A query of ${setting.call.queries} goes to the decoding kernel, which torch ${setting.series} cannot build for the symbolic batch of dynamic=True.`,
      AVOID_DYNAMIC,
    );
  if (isPowerOfTwo(groupOf(setting))) return undefined;
  return illegal(
    `The decoding kernel needs a power of two of query heads for each key head, not ${groupOf(setting)}.`,
    'Add FORCE_USE_FLEX_ATTENTION=True to kernel_options, or use torch 2.9 or later.',
  );
}

/** Only the main forward kernel makes the mask's size for queries static, and 2.6's backward needs that. */
export function refusedAfterDecoding(setting: Setting): Refusal | undefined {
  const { call, series } = setting;
  if (series !== '2.6' || !call.isFullyDynamic || !call.blockSize || !usesDecoding(setting))
    return undefined;
  return discarded(
    `With dynamic=True and a query of ${call.queries}, torch 2.6 cannot tell that a backward tile divides the mask's block, and discards them all.`,
    AVOID_DYNAMIC,
  );
}

/** One tile holds the queries of all heads in a group. */
function defaultRows(setting: Setting): number {
  const group = groupOf(setting);
  const all = powerOfTwo(setting.call.queries * group);
  const [block] = blockSizeOf(setting);
  const most = Math.min(Math.max(128, group), group * (block & -block));
  return Math.max(16, setting.since('2.16') ? Math.min(all, most) : all);
}

function ownTiles(setting: Setting): ForwardTiles[] {
  const { call, capability, isAmd, since } = setting;
  const rows = defaultRows(setting);
  const tiles = (keys: number, stages: number, warps = 2): ForwardTiles =>
    forwardTiles(rows, keys, stages, warps);
  if (isAmd && since('2.8')) {
    const tuned = [4, 8].flatMap((warps) => [32, 64, 128].map((keys) => tiles(keys, 1, warps)));
    return [tiles(64, 1, 4), ...(call.maxAutotune ? tuned : [])];
  }
  const isPipelined =
    (since('2.9') ? !since('2.11') && [90, 100, 103].includes(capability) : capability >= 90) &&
    !(call.dtype === 'f32' && call.qkDim > 128);
  const all = [tiles(capability === 110 && since('2.11') ? 16 : 64, isPipelined ? 3 : 1)];
  if (call.maxAutotune) all.push(tiles(64, since('2.8') ? 3 : 2), tiles(32, 3), tiles(128, 3));
  if (isAmd && since('2.6')) return all.map((each) => ({ ...each, num_stages: 1 }));
  return since('2.7') ? all : all.filter(({ num_stages }) => num_stages !== 2);
}

export function decodingAttempts(setting: Setting, options: KernelOptions): Attempt[] {
  const { call, series, since } = setting;
  const [queryBlock, keyBlock] = blockSizeOf(setting);
  const own = ownTiles(setting).map((tiles) =>
    since('2.11') ? { ...tiles, BLOCK_N: Math.min(tiles.BLOCK_N, keyBlock) } : tiles,
  );
  // These releases check BLOCK_M before they remove prefixes.
  const plainRows = 'BLOCK_M' in call.options ? Number(call.options.BLOCK_M) : own[0].BLOCK_M;
  const missesRows = since('2.11') && queryBlock % plainRows !== 0;
  const kept = own.filter(
    ({ BLOCK_N }) => since('2.14') || (!missesRows && keyBlock % BLOCK_N === 0),
  );
  if (kept.length === 0) {
    const [side, rows] = missesRows ? ['BLOCK_M', plainRows] : ['BLOCK_N', own[0].BLOCK_N];
    const refusal: Refusal = {
      kind: missesRows && 'BLOCK_M' in call.options ? 'illegal' : 'discarded',
      rule: `torch ${series} discards the decoding kernel's tiles, since ${side}=${rows} does not divide the block mask's size, ${missesRows ? queryBlock : keyBlock}.`,
      fix: `Create the block mask with a BLOCK_SIZE that is a multiple of ${rows}${missesRows ? ', or set a BLOCK_M that divides it' : ''}.`,
    };
    return [{ tiles: own[0], refusal, isSkipped: true }];
  }
  // 2.5 writes the first candidate's side into the options.
  const given = since('2.6') ? options : { BLOCK_N: kept[0].BLOCK_N, ...options };
  return kept.map((tiles) => attempt(setting, withOptions(tiles, given), plainRows, options));
}

function attempt(
  setting: Setting,
  tiles: ForwardTiles,
  plainRows: number,
  options: KernelOptions,
): Attempt {
  const { call, since } = setting;
  const group = groupOf(setting);
  const needed = since('2.11') ? group : call.queries * group;
  const tooFew = (rows: number): Refusal => ({
    kind: 'illegal',
    rule: `A query of ${call.queries} goes to the decoding kernel, whose BLOCK_M=${rows} must hold ${needed} rows.`,
    fix: 'Remove BLOCK_M, or add FORCE_USE_FLEX_ATTENTION=True to kernel_options.',
  });
  if (!since('2.11') && plainRows < needed) return { tiles, refusal: tooFew(plainRows) };
  if (tiles.BLOCK_M < group) return { tiles, refusal: tooFew(tiles.BLOCK_M) };
  const broken = uncompilable(setting, tiles);
  // The queries' block is checked from 2.14, and from 2.16 against one head's rows.
  const rows = since('2.16') ? tiles.BLOCK_M / group : since('2.14') ? tiles.BLOCK_M : 1;
  const side = undividingSide(setting, { ...tiles, BLOCK_M: rows });
  if (side) {
    const kind = side[0] in options ? 'illegal' : 'discarded';
    const refusal: Refusal = { ...undivided(setting, side), kind };
    return { tiles, refusal: broken ?? refusal, isSkipped: since('2.14') };
  }
  // With a prefix, BLOCK_M escapes the check, and the rows past it are never computed.
  const unchecked =
    tiles.BLOCK_M < needed ? { ...tooFew(tiles.BLOCK_M), isUnchecked: true } : undefined;
  return { tiles, refusal: broken ?? unchecked ?? unlaunchable(setting, tiles) };
}
