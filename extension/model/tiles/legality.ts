/** The rules that a call or its tiles can break, in PyTorch or in Triton's compiler. */
import type { Setting } from './setting';
import { axisOf, isPowerOfTwo, type Side, sidesOf } from './sides';
import { type Direction, isForward, type Refusal, type Tiles } from './types';

const THREADS_PER_BLOCK = 1024;
/** A call without a block mask gets one block of this size. */
export const WHOLE_SEQUENCE = 2 ** 30;

export const illegal = (rule: string, fix: string): Refusal => ({ kind: 'illegal', rule, fix });

export const discarded = (rule: string, fix: string): Refusal => ({
  kind: 'discarded',
  rule,
  fix,
});

export const blockSizeOf = ({ call }: Setting): [number, number] =>
  call.blockSize ?? [WHOLE_SEQUENCE, WHOLE_SEQUENCE];

/** Why the release builds no kernel for this call, whatever its options. */
export function refusedCall(setting: Setting, direction: Direction): Refusal | undefined {
  const { call, capability, isAmd, series, since, target, triton } = setting;
  const { qkDim, vDim } = call;
  const dims = qkDim === vDim ? `${qkDim}` : `${qkDim} and ${vDim}`;
  if (!since('2.7') && [qkDim, vDim].some((dim) => !isPowerOfTwo(dim) || dim > 1024))
    return illegal(
      `torch ${series} takes only head dimensions that are powers of two up to 1,024, not ${dims}.`,
      'Pad the heads to a power of two, or use torch 2.7 or later.',
    );
  if (!since('2.6') && vDim > qkDim)
    return illegal(
      `torch ${series} takes no value head (${vDim}) that is larger than the query's (${qkDim}).`,
      'Use torch 2.6 or later.',
    );
  // Triton 3.2 for AMD can sum over 8 terms, which is all that forward does with a query's head.
  const leastQk = isAmd && series === '2.6' && direction === 'forward' ? 8 : 16;
  if (qkDim < leastQk || vDim < 16)
    return illegal(
      `Head dimensions must be at least 16, not ${dims}.`,
      'Pad the heads to 16 with zeros, and pass the original scale.',
    );
  if (!since('2.6') && call.captured.some(({ learned }) => learned))
    return illegal(
      `torch ${series} cannot give gradients to a tensor that score_mod reads.`,
      'Use torch 2.6 or later.',
    );
  if (!isAmd && capability < 80 && call.dtype === 'bf16')
    return discarded(
      `Inductor compiles no bfloat16 for ${target}, so the call runs unfused or raises.`,
      'Use float16.',
    );
  if (!isAmd && capability >= 100 && !since('2.7'))
    return discarded(
      `Triton ${triton}, which torch ${series} ships with, cannot compile for ${target}.`,
      'Use torch 2.7 or later.',
    );
  if (!since('2.6') && call.isFullyDynamic && call.blockSize)
    return discarded(
      `With dynamic=True, torch ${series} cannot tell that a tile divides the mask's block, and discards them all.`,
      'Compile without dynamic=True, or use torch 2.6 or later.',
    );
  return undefined;
}

/** The first side that does not divide the mask's block along its own axis. */
export function undividingSide(setting: Setting, tiles: Tiles): [Side, number] | undefined {
  const sizes = blockSizeOf(setting);
  return sidesOf(tiles).find(([side, rows]) => sizes[axisOf(side)] % rows !== 0);
}

export function undivided(setting: Setting, [side, rows]: [Side, number]): Refusal {
  const size = blockSizeOf(setting)[axisOf(side)];
  return illegal(
    `${side}=${rows} must divide the block mask's size for ${axisOf(side) ? 'keys' : 'queries'}, ${size}.`,
    `Choose a ${side} that divides ${size}, or create the block mask with a BLOCK_SIZE that is a multiple of ${rows}.`,
  );
}

/** What Triton's compiler raises on, apart from the mask's block size. */
export function uncompilable(setting: Setting, tiles: Tiles): Refusal | undefined {
  const { target, triton } = setting;
  for (const [name, value] of [...sidesOf(tiles), ['num_warps', tiles.num_warps] as const])
    if (!isPowerOfTwo(value)) {
      const below = 2 ** Math.floor(Math.log2(Math.max(value, 1)));
      const near = value < 1 ? (name === 'num_warps' ? '4' : '16') : `${below} or ${2 * below}`;
      return illegal(`${name}=${value} must be a power of two.`, `Use ${near}.`);
    }
  for (const [side, rows] of sidesOf(tiles)) {
    const least = leastRows(setting, side);
    if (rows < least)
      return illegal(
        `${side}=${rows} is below ${least}, the least that Triton ${triton} multiplies on ${target}.`,
        `Use ${least} or more.`,
      );
  }
  if (tiles.num_stages < leastStages(setting))
    return illegal(
      `num_stages=${tiles.num_stages} is too few for Triton ${triton}.`,
      'Use 1 or more.',
    );
  if (isForward(tiles)) return undefined;
  for (const [held, streamed] of [
    ['BLOCK_N1', 'BLOCK_M1'],
    ['BLOCK_M2', 'BLOCK_N2'],
  ] as const)
    if (tiles[held] % tiles[streamed] !== 0)
      return illegal(
        `${held}=${tiles[held]} must be a multiple of ${streamed}=${tiles[streamed]}.`,
        `Lower ${streamed} to ${tiles[held]}, or raise ${held} to ${tiles[streamed]}.`,
      );
  return undefined;
}

/** Triton compiles such a kernel, and the driver then refuses it. */
export function unlaunchable({ isAmd }: Setting, { num_warps }: Tiles): Refusal | undefined {
  const lanes = isAmd ? 64 : 32;
  if (num_warps * lanes <= THREADS_PER_BLOCK) return undefined;
  return {
    ...illegal(
      `num_warps=${num_warps} makes ${num_warps * lanes} threads, and a block holds ${THREADS_PER_BLOCK}.`,
      `Use at most ${THREADS_PER_BLOCK / lanes}.`,
    ),
    isUnchecked: true,
  };
}

/** A streamed side is summed over in a product, and a held side never is. */
function leastRows({ call, isAmd, since }: Setting, side: Side): number {
  if (isAmd) return since('2.7') ? 1 : 16;
  const isHeld = side === 'BLOCK_M' || side === 'BLOCK_N1' || side === 'BLOCK_M2';
  if (isHeld) return since('2.9') ? 1 : 16;
  return call.dtype === 'f32' && since('2.14') ? 8 : 16;
}

function leastStages({ isAmd, since }: Setting): number {
  return isAmd && !since('2.10') ? 1 : -Infinity;
}
