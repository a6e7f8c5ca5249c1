/** Rotary positions as parameters, and their effect on q or k. */
import { type Heads, mapHeads } from './heads';

/** Dimension i pairs with i + size / 2, or 2i with 2i + 1. */
export type Pairing = 'halves' | 'neighbours';
export const PAIRINGS: Pairing[] = ['halves', 'neighbours'];

export interface RotaryLayout {
  /** The dimensions that are rotated. */
  start: number;
  size: number;
  /** How pairs are read, and how the results are written. */
  pairing: Pairing;
  written: Pairing;
}

export interface Rotation extends RotaryLayout {
  /** How the sines and cosines are laid out. Unless it is as `written`, this is no rotation. */
  table: Pairing;
  /** The angle's sign in the first and in the second result of a pair. */
  direction: [number, number];
  frequencies: number[];
  /** By sample, and then by row. */
  positions: number[];
  amplitude: number;
  /** Added to every angle. It is a quarter turn where sines and cosines are exchanged. */
  phase: number;
  /** By sample, row and rotated dimension, where they are not positions times frequencies. */
  angles?: Float64Array;
}

export function pairOf(pairing: Pairing, size: number, pair: number): [number, number] {
  return pairing === 'halves' ? [pair, pair + size / 2] : [2 * pair, 2 * pair + 1];
}

export function anglesOf(rotation: Rotation): Float64Array {
  const { size, written, table, direction, frequencies, positions, phase } = rotation;
  if (rotation.angles) return rotation.angles;
  const byDim = new Float64Array(size);
  for (let pair = 0; pair < size / 2; pair++) {
    pairOf(written, size, pair).forEach((dim, member) => {
      byDim[dim] =
        direction[member] * frequencies[table === 'halves' ? dim % (size / 2) : dim >> 1];
    });
  }
  const angles = new Float64Array(positions.length * size);
  return angles.map((_, at) => phase + positions[Math.floor(at / size)] * byDim[at % size]);
}

export function rotated(
  input: Heads,
  { start, size, pairing, written }: RotaryLayout,
  angles: Float64Array,
  amplitude: number,
): Heads {
  const { rows, width } = input;
  const cos = angles.map((angle) => amplitude * Math.cos(angle));
  const sin = angles.map((angle) => amplitude * Math.sin(angle));
  return mapHeads(input, (matrix, sample) => {
    const result = matrix.slice();
    for (let pair = 0; pair < size / 2; pair++) {
      const [a, b] = pairOf(pairing, size, pair);
      const [c, d] = pairOf(written, size, pair);
      for (let row = 0; row < rows; row++) {
        const [at, angle] = [row * width + start, (sample * rows + row) * size];
        const [x, y] = [matrix[at + a], matrix[at + b]];
        result[at + c] = x * cos[angle + c] - y * sin[angle + c];
        result[at + d] = x * sin[angle + d] + y * cos[angle + d];
      }
    }
    return result;
  });
}

/** Lower frequencies turn too little to be measured well. */
export function measurable(tolerance: number): number {
  return Math.max(1e-4, tolerance);
}

/** The base of frequencies that are its powers, times any constant. */
export function baseOf({ frequencies, size }: Rotation, tolerance: number): number | undefined {
  const measured = frequencies.filter((each) => each > measurable(tolerance));
  if (measured.length < 2) return undefined;
  const step = (measured[measured.length - 1] / measured[0]) ** (1 / (measured.length - 1));
  const fits = measured.every(
    (each, at) => Math.abs(each / (measured[0] * step ** at) - 1) < 0.01 + 3 * tolerance,
  );
  return fits ? step ** (-size / 2) : undefined;
}
