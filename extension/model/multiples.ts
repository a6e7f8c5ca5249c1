export function roundedUp(size: number, multiple: number): number {
  return Math.ceil(size / multiple) * multiple;
}

/** The least that is `size` or more. */
export function powerOfTwo(size: number): number {
  return 2 ** Math.ceil(Math.log2(size));
}
