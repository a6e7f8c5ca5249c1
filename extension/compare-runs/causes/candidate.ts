/** A measured difference between two calls. It is a cause only if undoing it brings them closer. */
import type { Operation } from '../../capture/operation-schema';
import type { Both, CauseCode } from '../../protocol/comparison';
import type { Model, Recipe } from './recipe';

export interface Candidate {
  code: CauseCode;
  message: string;
  /** Makes this one thing in B as it is in A. */
  undo: (recipe: Recipe) => Recipe;
  /** For one model: the operations that may be to blame, the likeliest first. */
  suspects: (model: Model, side: number) => (Operation | undefined)[];
}

export interface Context {
  models: Both<Model>;
  /** A parameter is the same within this, which allows for the coarsest operation of either model. */
  tolerance: number;
}

export function named(operations: Operation[], names: RegExp): Operation[] {
  return operations.filter(({ name }) => names.test(name));
}

/** Those that were given one of these numbers, whatever its sign. */
export function given(operations: Operation[], values: number[], tolerance = 0.01): Operation[] {
  return operations.filter(({ numbers = [] }) =>
    numbers.some((number) =>
      values.some((value) => Math.abs(Math.abs(number / value) - 1) <= tolerance),
    ),
  );
}

export function isNear(a: number, b: number, tolerance: number): boolean {
  return Math.abs(a - b) <= tolerance * Math.max(Math.abs(a), Math.abs(b));
}
