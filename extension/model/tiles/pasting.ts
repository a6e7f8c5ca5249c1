/** The `kernel_options` that make a release use given tiles. */
import { chooseTiles } from './choice';
import { usesDecoding } from './decoding';
import { PREFIXES } from './options';
import { settingOf } from './setting';
import { directionOf, LAUNCH, shorthandOf, sidesOf } from './sides';
import type { KernelOptions, TileCall, Tiles } from './types';

/**
 * The user's own options with those merged over them that make the main kernel use exactly `tiles`,
 * and leave the other direction alone. Undefined where no options do that.
 */
export function optionsFor(
  tiles: Tiles,
  call: TileCall,
  target: string,
): KernelOptions | undefined {
  const setting = settingOf(call, target);
  const direction = directionOf(tiles);
  const prefix = PREFIXES[direction];
  const hasPrefixes = setting.since('2.7');
  const cannotSet: readonly string[] = hasPrefixes ? [] : LAUNCH;
  const options = Object.fromEntries(
    Object.entries(call.options).filter(([name]) => !cannotSet.includes(name)),
  );
  // A side belongs to one direction, so it needs a prefix only to replace a prefixed one.
  for (const [side, rows] of sidesOf(tiles))
    options[hasPrefixes && prefix + side in options ? prefix + side : side] = rows;
  if (hasPrefixes) for (const name of LAUNCH) options[prefix + name] = tiles[name];
  // Even a batch that is meant to be dynamic can turn out static, and then decodes.
  const mayDecode = usesDecoding({ ...setting, call: { ...call, isFullyDynamic: false } });
  if (direction === 'forward' && mayDecode) {
    if (setting.since('2.10')) options.BACKEND = 'TRITON';
    else options.FORCE_USE_FLEX_ATTENTION = true;
  }
  const choice = chooseTiles({ ...call, options }, target, direction);
  if ('refusal' in choice || choice.otherBackend || choice.candidates.length > 1) return undefined;
  return shorthandOf(choice.candidates[0]) === shorthandOf(tiles) ? options : undefined;
}
