/** The error range of the model's estimate, from its errors on similar kernels. */
import { isRagged, type Loop } from './formula/loop';
import { imposesLayout } from './formula/pipeline';

/** The worst misses among the compiles with one set of traits, in the units of `unitOf`. */
export interface Misses {
  /** The compiler needed this much more than the model, or less. */
  more: number;
  less: number;
}

/** By the traits' names, joined by spaces. */
export type MissTable = Record<string, Misses>;

/**
 * The traits that make a kernel harder to predict. It inherits the errors of every subset of them.
 */
export function traitsOf(loops: Loop[]): string[] {
  const [{ call, engine, triton }] = loops;
  const traits = {
    amd: engine === 'mfma',
    blackwell: loops.some((loop) => loop.engine === 'tcgen05'),
    tf32: call.dtype === 'f32' && engine !== 'fma' && engine !== 'mfma',
    fma: engine === 'fma',
    early: triton < 3,
    ragged: isRagged(call),
    // Up to torch 2.9 a ragged call gets extra steps and masks, with buffers of their own.
    peeled: isRagged(call) && triton <= 5,
    captured: call.captured.length > 0,
    exchanged: loops.some((loop) =>
      call.captured.some(
        (each) => imposesLayout(loop, each) || (each.learned && loop.result === 'dQ'),
      ),
    ),
  };
  return Object.entries(traits).flatMap(([name, isSo]) => (isSo ? [name] : []));
}

const scoreTileBytes = (loops: Loop[]): number =>
  Math.max(...loops.map(({ held, streamed }) => 4 * held * streamed));

/** These miss whole buffers, which grow with the tiles. The others miss padding, which does not. */
const MISS_BY_TILES = ['amd', 'peeled', 'exchanged'];

export const unitOf = (loops: Loop[], traits: string[]): number =>
  traits.some((trait) => MISS_BY_TILES.includes(trait)) ? scoreTileBytes(loops) : 1;

/** The next miss may be worse than any so far. */
const SAFETY = 1.25;
/** One step of the coarsest alignment. */
const LEAST_MARGIN_BYTES = 1024;

/** In bytes. */
export function marginsOf(loops: Loop[], table: MissTable): Misses {
  const own = traitsOf(loops);
  const margins = { more: LEAST_MARGIN_BYTES, less: LEAST_MARGIN_BYTES };
  for (const [names, misses] of Object.entries(table)) {
    const traits = names.split(' ').filter(Boolean);
    if (!traits.every((trait) => own.includes(trait))) continue;
    for (const side of ['more', 'less'] as const)
      margins[side] = Math.max(margins[side], SAFETY * misses[side] * unitOf(loops, traits));
  }
  return margins;
}
