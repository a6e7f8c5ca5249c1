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
  reserve(count: number, alignment = 1): number {
    const start = alignment * Math.ceil(this.length / alignment);
    this.length = start + count;
    if (this.length > this.words.length) {
      const words = new Uint32Array(2 * this.length);
      words.set(this.words);
      this.words = words;
      this.floats = new Float32Array(words.buffer);
    }
    return start;
  }

  /** The address of a record of these integers, followed by these floats. */
  add(integers: readonly number[], floats: readonly number[] = []): number {
    const start = this.reserve(integers.length + floats.length);
    let at = start;
    for (const integer of integers) this.words[at++] = integer;
    for (const float of floats) this.floats[at++] = float;
    return start;
  }
}
