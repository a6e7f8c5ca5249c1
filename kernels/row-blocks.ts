/**
 * One query's arithmetic with many keys. Four keys share a pass, which is over twice as quick as a
 * pass for each. Every sum keeps its order, so the results are those of rows.ts to the bit.
 */
import { addRow, dotRows, dotRowsInFloat32 } from './rows';

/** A row-major matrix. One type of array keeps the compiled loops free of checks for another. */
export interface Rows {
  values: Float64Array;
  width: number;
}

export function rowsOf(values: ArrayLike<number>, width: number): Rows {
  return { values: values instanceof Float64Array ? values : new Float64Array(values), width };
}

/** `into[key]` becomes the product of `one`'s row with `many`'s row `key`. */
export function dotWithEach(
  into: Float64Array,
  one: Rows,
  row: number,
  many: Rows,
  keys: Int32Array,
): void {
  const [x, y, width] = [one.values, many.values, one.width];
  const from = row * width;
  let at = 0;
  for (; at + 4 <= keys.length; at += 4) {
    const a = keys[at] * width,
      b = keys[at + 1] * width,
      c = keys[at + 2] * width,
      d = keys[at + 3] * width;
    let sumA = 0,
      sumB = 0,
      sumC = 0,
      sumD = 0;
    for (let i = 0; i < width; i++) {
      const value = x[from + i];
      sumA += value * y[a + i];
      sumB += value * y[b + i];
      sumC += value * y[c + i];
      sumD += value * y[d + i];
    }
    into[keys[at]] = sumA;
    into[keys[at + 1]] = sumB;
    into[keys[at + 2]] = sumC;
    into[keys[at + 3]] = sumD;
  }
  for (; at < keys.length; at++) into[keys[at]] = dotRows(x, row, y, keys[at], width);
}

/** The same, as chains of float32 fused multiply-adds. */
export function dotWithEachInFloat32(
  into: Float64Array,
  one: Rows,
  row: number,
  many: Rows,
  keys: Int32Array,
): void {
  const [x, y, width] = [one.values, many.values, one.width];
  const from = row * width;
  let at = 0;
  for (; at + 4 <= keys.length; at += 4) {
    const a = keys[at] * width,
      b = keys[at + 1] * width,
      c = keys[at + 2] * width,
      d = keys[at + 3] * width;
    let sumA = 0,
      sumB = 0,
      sumC = 0,
      sumD = 0;
    for (let i = 0; i < width; i++) {
      const value = x[from + i];
      sumA = Math.fround(sumA + value * y[a + i]);
      sumB = Math.fround(sumB + value * y[b + i]);
      sumC = Math.fround(sumC + value * y[c + i]);
      sumD = Math.fround(sumD + value * y[d + i]);
    }
    into[keys[at]] = sumA;
    into[keys[at + 1]] = sumB;
    into[keys[at + 2]] = sumC;
    into[keys[at + 3]] = sumD;
  }
  for (; at < keys.length; at++) into[keys[at]] = dotRowsInFloat32(x, row, y, keys[at], width);
}

/** Adds each of `many`'s rows, times `factors[key]`, to one row of `target`. */
export function addEach(
  target: Float64Array,
  row: number,
  many: Rows,
  keys: Int32Array,
  factors: Float64Array,
): void {
  const { values, width } = many;
  const to = row * width;
  let at = 0;
  for (; at + 4 <= keys.length; at += 4) {
    const a = keys[at] * width,
      b = keys[at + 1] * width,
      c = keys[at + 2] * width,
      d = keys[at + 3] * width;
    const ofA = factors[keys[at]],
      ofB = factors[keys[at + 1]],
      ofC = factors[keys[at + 2]],
      ofD = factors[keys[at + 3]];
    for (let i = 0; i < width; i++)
      target[to + i] =
        target[to + i] +
        ofA * values[a + i] +
        ofB * values[b + i] +
        ofC * values[c + i] +
        ofD * values[d + i];
  }
  for (; at < keys.length; at++) addRow(target, row, values, keys[at], width, factors[keys[at]]);
}

/** Adds `one`'s row, times `factors[key]`, to each of `target`'s rows. */
export function addToEach(
  target: Float64Array,
  keys: Int32Array,
  one: Rows,
  row: number,
  factors: Float64Array,
): void {
  const { values, width } = one;
  const from = row * width;
  let at = 0;
  for (; at + 4 <= keys.length; at += 4) {
    const a = keys[at] * width,
      b = keys[at + 1] * width,
      c = keys[at + 2] * width,
      d = keys[at + 3] * width;
    const ofA = factors[keys[at]],
      ofB = factors[keys[at + 1]],
      ofC = factors[keys[at + 2]],
      ofD = factors[keys[at + 3]];
    for (let i = 0; i < width; i++) {
      const value = values[from + i];
      target[a + i] += ofA * value;
      target[b + i] += ofB * value;
      target[c + i] += ofC * value;
      target[d + i] += ofD * value;
    }
  }
  for (; at < keys.length; at++) addRow(target, keys[at], values, row, width, factors[keys[at]]);
}
