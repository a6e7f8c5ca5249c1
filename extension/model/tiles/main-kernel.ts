/** How the lowering of the main kernels combines its own tiles with the options and the mask. */
import { listed } from '../format';
import { type Attempt, withOptions } from './attempt';
import { tunedBackward, tunedForward } from './autotune';
import { defaultBackward } from './defaults-backward';
import { defaultForward } from './defaults-forward';
import { blockSizeOf, uncompilable, undivided, undividingSide, unlaunchable } from './legality';
import type { Setting } from './setting';
import { directionOf, distinct, isPowerOfTwo, shorthandOf, sidesOf } from './sides';
import { type Direction, isForward, type KernelOptions, type Refusal, type Tiles } from './types';

/** From these series on, the mask is checked against the tiles in effect, not the release's own. */
const CHECKS_OPTIONS: Record<Direction, string> = { forward: '2.9', backward: '2.14' };

export function defaultTiles(setting: Setting, direction: Direction): Tiles {
  return direction === 'forward' ? defaultForward(setting) : defaultBackward(setting);
}

const tunedTiles = (setting: Setting, direction: Direction): Tiles[] =>
  direction === 'forward' ? tunedForward(setting) : tunedBackward(setting);

export function mainAttempts(
  setting: Setting,
  direction: Direction,
  options: KernelOptions,
): Attempt[] {
  const tuned = setting.call.maxAutotune ? tunedTiles(setting, direction) : [];
  const own = distinct([defaultTiles(setting, direction), ...tuned]);
  const kept = own.filter((tiles) => !isDropped(setting, tiles));
  if (kept.length === 0)
    return [{ tiles: own[0], refusal: whyDiscarded(setting, own[0]), isSkipped: true }];
  // 2.5 writes the first candidate's sides into the options, so only stages and warps are tuned.
  const given = setting.since('2.6')
    ? options
    : { ...Object.fromEntries(sidesOf(kept[0])), ...options };
  return kept.map((tiles) =>
    attempt(
      setting,
      withOptions(own.length === 1 ? shrunk(setting, tiles) : tiles, given),
      options,
    ),
  );
}

const hasEightWarps = ({ series }: Setting, tiles: Tiles): boolean =>
  series === '2.6' && !isForward(tiles) && tiles.num_warps === 8;

function missesBlock(setting: Setting, tiles: Tiles): boolean {
  if (setting.since(CHECKS_OPTIONS[directionOf(tiles)])) return false;
  if (isForward(tiles) || setting.since('2.10')) return !!undividingSide(setting, tiles);
  return blockSizeOf(setting).some((size) => sidesOf(tiles).some(([, rows]) => size % rows !== 0));
}

/** Whether the release drops its own tiles before it reads the options. */
function isDropped(setting: Setting, tiles: Tiles): boolean {
  if (isForward(tiles) && tiles.num_stages === 2 && !setting.since('2.7')) return true;
  return hasEightWarps(setting, tiles) || missesBlock(setting, tiles);
}

function whyDiscarded(setting: Setting, tiles: Tiles): Refusal {
  const { call, series } = setting;
  const direction = directionOf(tiles);
  const its = `its default, ${shorthandOf(tiles)},`;
  const isForWarps = hasEightWarps(setting, tiles);
  const rule = isForWarps
    ? `torch ${series} discards every backward configuration with 8 warps before it reads kernel_options, and ${its} has 8.`
    : `torch ${series} discards ${direction} tiles that do not divide the block mask's size before it reads kernel_options, and ${its} does not divide ${blockSizeOf(setting).join(' by ')}.`;
  const longest = Math.max(...sidesOf(tiles).map(([, rows]) => rows));
  const both = [
    ...(isForWarps ? ['use torch 2.7 or later'] : []),
    ...(missesBlock(setting, tiles)
      ? [`create the block mask with a BLOCK_SIZE that is a multiple of ${longest}`]
      : []),
  ];
  const tuningHelps =
    !call.maxAutotune && tunedTiles(setting, direction).some((each) => !isDropped(setting, each));
  const fix = `${tuningHelps ? 'compile with mode="max-autotune-no-cudagraphs", or ' : ''}${listed(both)}`;
  return {
    kind: 'discarded',
    rule,
    fix: `${fix[0].toUpperCase()}${fix.slice(1)}. Smaller tiles in kernel_options do not help.`,
  };
}

/** From 2.14 a lone default is cut down to the mask's block. */
function shrunk(setting: Setting, tiles: Tiles): Tiles {
  const [queries, keys] = blockSizeOf(setting);
  if (!setting.since('2.14') || [queries, keys].some((size) => size < 16 || !isPowerOfTwo(size)))
    return tiles;
  if (isForward(tiles))
    return {
      ...tiles,
      BLOCK_M: Math.min(tiles.BLOCK_M, queries),
      BLOCK_N: Math.min(tiles.BLOCK_N, keys),
    };
  const BLOCK_N1 = Math.min(tiles.BLOCK_N1, keys);
  const BLOCK_M2 = Math.min(tiles.BLOCK_M2, queries);
  const BLOCK_M1 = Math.min(tiles.BLOCK_M1, queries, BLOCK_N1);
  const BLOCK_N2 = Math.min(tiles.BLOCK_N2, keys, BLOCK_M2);
  return { ...tiles, BLOCK_M1, BLOCK_N1, BLOCK_M2, BLOCK_N2 };
}

function attempt(setting: Setting, tiles: Tiles, options: KernelOptions): Attempt {
  const broken = uncompilable(setting, tiles);
  const side = undividingSide(setting, tiles);
  if (!side) return { tiles, refusal: broken ?? unlaunchable(setting, tiles) };
  const refusal = undivided(setting, side);
  if (setting.since(CHECKS_OPTIONS[directionOf(tiles)])) {
    const kind = side[0] in options ? 'illegal' : 'discarded';
    return { tiles, refusal: broken ?? { ...refusal, kind }, isSkipped: true };
  }
  // The forward kernel asserts the rule. The backward kernel divides by it without looking.
  if (broken ?? isForward(tiles)) return { tiles, refusal: broken ?? refusal };
  const rule = `${refusal.rule} torch ${setting.series} does not check this: Triton fails, or the kernel reads the wrong blocks.`;
  return { tiles, refusal: { ...refusal, rule, isUnchecked: true } };
}
