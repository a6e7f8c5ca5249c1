/** Other tiles that the release accepts and the GPU has room for. */
import { chooseTiles } from './choice';
import { type Fit, flexFit, sameTiles } from './fit';
import { optionsFor } from './pasting';
import { opposite, planTiles, type TileQuestion } from './plan';
import { isKnownToCrash } from './recorded-crashes';
import { backwardTiles, forwardTiles, sidesOf } from './sides';
import type { Direction, KernelOptions, Tiles } from './types';

export const SIDE_ROWS = [16, 32, 64, 128];
export const STAGES = [1, 2, 3, 4, 5];
const WARPS = [4, 8];

export interface Alternative extends Fit {
  /** The whole of `kernel_options`, with the user's own. */
  options: KernelOptions;
  /** The other direction, where the options have to set its tiles too. */
  alsoFixes?: Direction;
}

/** In backward, `queries` is what phase 1 streams and `keys` what it holds. Phase 2 mirrors it. */
export function tilesOf(
  direction: Direction,
  [queries, keys]: [number, number],
  stages: number,
  warps: number,
): Tiles {
  return (direction === 'forward' ? forwardTiles : backwardTiles)(queries, keys, stages, warps);
}

const rowsOf = (tiles: Tiles): number[] => sidesOf(tiles).map(([, rows]) => rows);

/** Best first. Each certainly fits, and does not make the other direction worse. */
export function alternativesFor(question: TileQuestion, most = 5): Alternative[] {
  if (question.kernel !== 'flex') return [];
  const other = opposite(question);
  const before = planTiles(other).outcome;
  const isSound = before === 'fits' || before === 'unknown';
  const fix = isSound ? undefined : ranked(other).next().value;
  const call = { ...question.call, options: fix?.options ?? question.call.options };
  const found: Alternative[] = [];
  for (const alternative of ranked({ ...question, call })) {
    // Older releases have one num_stages and one num_warps for both directions.
    const after = planTiles({ ...other, call: { ...call, options: alternative.options } }).outcome;
    if (after === 'fits' || (!fix && after === before))
      found.push({ ...alternative, alsoFixes: fix && other.direction });
    if (found.length === most) break;
  }
  return found;
}

function* ranked(question: TileQuestion): Generator<Alternative, undefined> {
  const { call, gpu, direction } = question;
  const present = planTiles(question);
  if (present.outcome === 'unknown') return;
  const choice = chooseTiles(call, gpu.target, direction);
  const from =
    ('candidates' in choice ? choice.candidates[0] : choice.tiles) ??
    tilesOf(direction, [64, 64], 2, 4);
  const all = SIDE_ROWS.flatMap((queries) =>
    SIDE_ROWS.flatMap((keys) =>
      STAGES.flatMap((stages) =>
        WARPS.map((warps) => tilesOf(direction, [queries, keys], stages, warps)),
      ),
    ),
  );
  const area = (tiles: Tiles): number => rowsOf(tiles)[0] * rowsOf(tiles)[1];
  all.sort(
    (a, b) =>
      distance(a, from) - distance(b, from) || area(b) - area(a) || rowsOf(b)[0] - rowsOf(a)[0],
  );
  for (const tiles of all) {
    const isPresent = present.outcome === 'fits' && sameTiles(tiles, present.fit.tiles);
    const alternative = isPresent ? undefined : considered(question, tiles);
    if (alternative?.fits) yield alternative;
  }
}

/** Undefined where the release cannot be made to build these tiles, or crashes on them. */
export function considered(question: TileQuestion, tiles: Tiles): Alternative | undefined {
  const { call, gpu, figures } = question;
  if (isKnownToCrash({ call, target: gpu.target, tiles })) return undefined;
  const options = optionsFor(tiles, call, gpu.target);
  return options && { ...flexFit(call, gpu, tiles, figures), options };
}

/**
 * PyTorch tuned its defaults, so the smallest change is the best guess. A halved side, one stage
 * fewer, other warps and the loss of pipelining each cost 1. An increase costs double, since it
 * saves no memory.
 */
function distance(tiles: Tiles, from: Tiles): number {
  const costOf = (step: number): number => (step > 0 ? 2 * step : -step);
  const doublings = (now: number, was: number): number => Math.log2(now / Math.max(was, 1));
  const [ours, theirs] = [rowsOf(tiles), rowsOf(from)];
  const ofSides = ours.reduce((sum, rows, at) => sum + costOf(doublings(rows, theirs[at])), 0);
  return (
    (2 * ofSides) / ours.length +
    costOf(tiles.num_stages - from.num_stages) +
    Number(tiles.num_stages === 1 && from.num_stages > 1) +
    Number(tiles.num_warps !== from.num_warps)
  );
}
