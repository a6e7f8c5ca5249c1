/** Seeded choices. */
import { uniformInt } from 'pure-rand/distribution/uniformInt';
import { mersenne } from 'pure-rand/generator/mersenne';

export class Random {
  private readonly generator;
  private readonly decks = new Map<string, unknown[]>();

  constructor(seed: number) {
    this.generator = mersenne(seed);
  }

  chance(probability: number): boolean {
    return uniformInt(this.generator, 0, 999) < 1000 * probability;
  }

  pick<T>(values: readonly T[]): T {
    return values[uniformInt(this.generator, 0, values.length - 1)];
  }

  /** Gives every one of the values under this name before it gives any again. */
  next<T>(name: string, values: readonly T[]): T {
    const left = this.decks.get(name) ?? [];
    if (left.length === 0) left.push(...values);
    this.decks.set(name, left);
    return left.splice(uniformInt(this.generator, 0, left.length - 1), 1)[0] as T;
  }
}
