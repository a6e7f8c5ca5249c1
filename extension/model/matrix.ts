export type Floats = Float32Array | Float64Array;

/** A strided matrix made dense. It is `storage` itself where that is dense already. */
export function gather(
  storage: Floats,
  [rows, columns]: number[],
  [rowStride, columnStride]: number[],
): Floats {
  const size = rows * columns;
  if (storage.length === size && rowStride === columns && columnStride === 1) return storage;
  const dense = storage instanceof Float64Array ? new Float64Array(size) : new Float32Array(size);
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      dense[row * columns + column] = storage[row * rowStride + column * columnStride];
    }
  }
  return dense;
}

export function rowNorms(values: Floats, width: number): Float64Array {
  const norms = new Float64Array(values.length / width);
  for (let row = 0, i = 0; row < norms.length; row++) {
    let sum = 0;
    for (const end = i + width; i < end; i++) sum += values[i] ** 2;
    norms[row] = Math.sqrt(sum);
  }
  return norms;
}

export function normOf(values: Floats): number {
  return rowNorms(values, values.length)[0];
}

export function difference(a: Floats, b: Floats): Float64Array {
  const result = new Float64Array(a.length);
  for (let i = 0; i < a.length; i++) result[i] = a[i] - b[i];
  return result;
}

/** Ranks values: NaN first, then infinities, then by magnitude. */
export function severityOf(value: number): number {
  return Number.isNaN(value) ? Infinity : Math.min(Math.abs(value), Number.MAX_VALUE);
}

export function indexOfWorst(values: ArrayLike<number>): number {
  let worst = 0;
  for (let i = 1; i < values.length; i++) {
    if (severityOf(values[i]) > severityOf(values[worst])) worst = i;
  }
  return worst;
}
