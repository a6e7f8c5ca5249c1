/** What a model does to q, k or v after projecting it: each step as parameters, solved from values. */
import type { Operation } from '../../capture/operation-schema';
import { fitRotation, type RotaryHints } from './fit-rotation';
import { errorOf, type Heads, mapHeads, matrixAt, sumOfSquares } from './heads';
import { anglesOf, rotated, type Rotation } from './rotation';

/** By head, and then by dimension. */
export interface Gain {
  weight: Float64Array;
  bias: Float64Array;
}

export interface Norm {
  subtractsMean: boolean;
  isAcrossHeads: boolean;
  epsilon: number;
}

type Effect =
  | { kind: 'scale'; factor: number }
  | { kind: 'gain'; gain: Gain }
  | { kind: 'norm'; norm: Norm; gain: Gain }
  | { kind: 'rotary'; rotation: Rotation };

export type Step = Effect & { operations: Operation[] };

const NORMALISES = /norm|^(mean|sum|var|std|var_mean|std_mean)$/;
/** Those in common use. One that an operation was given is tried too. */
const EPSILONS = [1e-6, 1e-5, 1e-12, 2 ** -23];

export function applied(step: Effect, input: Heads): Heads {
  switch (step.kind) {
    case 'scale':
      return mapHeads(input, (matrix) => matrix.map((value) => value * step.factor));
    case 'gain':
      return withGain(input, step.gain);
    case 'norm':
      return withGain(normalised(input, step.norm), step.gain);
    case 'rotary':
      return rotated(input, step.rotation, anglesOf(step.rotation), step.rotation.amplitude);
  }
}

/** Undefined if it is none of the known kinds. `known` are effects to try before solving for one. */
export function fitStep(
  [before, after]: [Heads, Heads],
  operations: Operation[],
  hints: RotaryHints,
  known: Effect[],
): Step | undefined {
  const errorWith = (effect: Effect): number =>
    errorOf(applied(effect, before).matrices, after.matrices);
  const best = (effects: Effect[]): Effect | undefined =>
    effects
      .map((effect) => ({ effect, error: errorWith(effect) }))
      .filter(({ error }) => error <= hints.tolerance)
      .sort((a, b) => a.error - b.error)
      .at(0)?.effect;
  const asGain = (): Effect | undefined =>
    best([{ kind: 'scale', factor: factorOf(before, after) }]) ??
    best([{ kind: 'gain', gain: gainOf(before, after) }]);
  const asRotation = (): Effect | undefined => {
    const rotation = fitRotation(before, after, hints);
    return rotation && { kind: 'rotary', rotation };
  };
  let effect: Effect | undefined;
  if (operations.some(({ name }) => NORMALISES.test(name)))
    effect = best(normsFor(before, after, operations));
  else if (operations.length === 1 && operations[0].name !== 'attention') effect = asGain();
  else effect = best(known) ?? asRotation() ?? asGain();
  return effect && { ...effect, operations };
}

function normsFor(before: Heads, after: Heads, operations: Operation[]): Effect[] {
  const given = operations.flatMap(({ numbers = [] }) => numbers).filter((n) => n > 0 && n < 0.1);
  return [false, true].flatMap((subtractsMean) =>
    [false, true].flatMap((isAcrossHeads) =>
      (given.length > 0 ? given : EPSILONS).map((epsilon): Effect => {
        const norm = { subtractsMean, isAcrossHeads, epsilon };
        return { kind: 'norm', norm, gain: gainOf(normalised(before, norm), after) };
      }),
    ),
  );
}

function normalised(input: Heads, { subtractsMean, isAcrossHeads, epsilon }: Norm): Heads {
  const { heads, rows, width } = input;
  const result = mapHeads(input, (matrix) => matrix.slice());
  const together = isAcrossHeads ? heads : 1;
  for (let first = 0; first < result.matrices.length; first += together) {
    for (let row = 0; row < rows; row++) {
      const parts = result.matrices
        .slice(first, first + together)
        .map((matrix) => matrix.subarray(row * width, (row + 1) * width));
      let sum = 0;
      for (const part of subtractsMean ? parts : []) for (const value of part) sum += value;
      const mean = sum / (together * width);
      const variance = sumOfSquares(parts) / (together * width) - mean * mean;
      const inverse = 1 / Math.sqrt(variance + epsilon);
      for (const part of parts)
        for (let at = 0; at < width; at++) part[at] = (part[at] - mean) * inverse;
    }
  }
  return result;
}

function withGain(input: Heads, { weight, bias }: Gain): Heads {
  const { width } = input;
  return mapHeads(input, (matrix, _, head) =>
    matrix.map((value, at) => {
      const column = head * width + (at % width);
      return value * weight[column] + bias[column];
    }),
  );
}

function factorOf(before: Heads, after: Heads): number {
  let product = 0;
  before.matrices.forEach((matrix, head) => {
    for (let at = 0; at < matrix.length; at++) product += matrix[at] * after.matrices[head][at];
  });
  return product / sumOfSquares(before.matrices);
}

/** A line through each column's values. With under three of them, it passes through zero. */
function gainOf(before: Heads, after: Heads): Gain {
  const { samples, heads, rows, width } = before;
  const [weight, bias] = [new Float64Array(heads * width), new Float64Array(heads * width)];
  const count = samples * rows;
  for (let column = 0; column < heads * width; column++) {
    const head = Math.floor(column / width);
    let [x, y, xx, xy] = [0, 0, 0, 0];
    for (let sample = 0; sample < samples; sample++) {
      const [inputs, results] = [matrixAt(before, sample, head), matrixAt(after, sample, head)];
      for (let at = column % width; at < inputs.length; at += width) {
        x += inputs[at];
        y += results[at];
        xx += inputs[at] * inputs[at];
        xy += inputs[at] * results[at];
      }
    }
    if (count < 3) x = y = 0;
    weight[column] = (xy - (x * y) / count) / (xx - (x * x) / count) || 0;
    bias[column] = (y - weight[column] * x) / count;
  }
  return { weight, bias };
}
