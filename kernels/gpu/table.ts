/** The `table` of common.wgsl: the records of one submission. No record has the address 0. */
export class Table {
  /** Two views of one array. `reserve` may replace them. */
  words = new Uint32Array(2 ** 14);
  floats = new Float32Array(this.words.buffer);
  length = 1;

  clear(): void {
    this.length = 1;
  }

  /** The address of `count` words, which are not initialised. */
  reserve(count: number): number {
    const start = this.length;
    this.length += count;
    if (this.length > this.words.length) {
      const words = new Uint32Array(2 * this.length);
      words.set(this.words);
      this.words = words;
      this.floats = new Float32Array(words.buffer);
    }
    return start;
  }

  /** Makes the next address a multiple of `words`. */
  align(words: number): void {
    this.reserve(words - 1 - ((this.length - 1) % words));
  }

  /** The address of a record of these integers, followed by these floats. */
  add(integers: readonly number[], floats: readonly number[] = []): number {
    const start = this.reserve(integers.length + floats.length);
    this.words.set(integers, start);
    this.floats.set(floats, start + integers.length);
    return start;
  }
}
