export function roundedUp(size: number, multiple: number): number {
  return Math.ceil(size / multiple) * multiple;
}

/** The smallest power of two that is at least `size`. */
export function powerOfTwo(size: number): number {
  return 2 ** Math.ceil(Math.log2(size));
}
