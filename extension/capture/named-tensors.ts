/** A user's safetensors file, tensor by tensor. Every refusal names the tensor and what was expected. */
import { eitherOf, formatShape, listed } from '../model/format';
import { sizeOf } from '../model/heads';
import type { Floats } from '../model/matrix';
import { CaptureError, type StoredTensor } from './capture';
import { ENCODINGS, type Header, readElements, readHeader, type StoredDtype } from './safetensors';

const MAX_ELEMENTS = 2 ** 29;
const NAMES_LISTED = 12;

export interface NamedTensor<Dtype extends StoredDtype = StoredDtype> {
  name: string;
  dtype: Dtype;
  shape: number[];
  stored: StoredTensor;
}

export class NamedTensors {
  private readonly header: Header;
  private readonly taken = new Set<string>();
  private elements = 0;

  constructor(private readonly path: string) {
    this.header = readHeader(path);
  }

  get untaken(): string[] {
    return [...this.header.entries.keys()].filter((name) => !this.taken.has(name));
  }

  required<Dtype extends StoredDtype>(
    name: string,
    dtypes: readonly Dtype[],
    expected: string,
  ): NamedTensor<Dtype> {
    const tensor = this.optional(name, dtypes);
    if (tensor) return tensor;
    const names = someOf([...this.header.entries.keys()]);
    throw new CaptureError(
      `${this.path} has no tensor "${name}", which should be ${expected}. It holds ${names}.`,
    );
  }

  optional<Dtype extends StoredDtype>(
    name: string,
    dtypes: readonly Dtype[],
  ): NamedTensor<Dtype> | undefined {
    const entry = this.header.entries.get(name);
    if (!entry) return undefined;
    this.taken.add(name);
    const { shape } = entry;
    const [start, end] = entry.data_offsets;
    const dtype = dtypes.find((each) => ENCODINGS[each].name === entry.dtype);
    if (!dtype) {
      throw new CaptureError(
        `"${name}" has the dtype ${entry.dtype}, but should be ${eitherOf(dtypes)}.`,
      );
    }
    const bytes = sizeOf(shape) * ENCODINGS[dtype].bytes;
    const what = `"${name}", ${dtype} of shape ${formatShape(shape)},`;
    if (bytes === 0)
      throw new CaptureError(`${what} is empty, but every axis should be 1 or longer.`);
    if ((this.elements += sizeOf(shape)) > MAX_ELEMENTS) {
      throw new CaptureError(`${what} takes the file past the limit of 2^29 elements.`);
    }
    if (end - start !== bytes)
      throw new CaptureError(
        `${what} should take ${bytes} bytes, but the header gives it ${end - start}.`,
      );
    if (end > this.header.dataBytes) {
      const present = Math.max(0, this.header.dataBytes - start);
      throw new CaptureError(
        `${this.path} is truncated: ${what} should have ${bytes} bytes, but has ${present}.`,
      );
    }
    return { name, dtype, shape, stored: { path: this.path, key: name, start: 0 } };
  }
}

export function valuesOf(
  { stored, dtype, shape }: NamedTensor,
  first = 0,
  most = Infinity,
): Floats {
  const count = Math.min(most, sizeOf(shape) - first);
  return readElements(stored, dtype, { first, count, times: 1, stride: 0 });
}

export function wrongShape({ name, shape }: NamedTensor, expectation: string): CaptureError {
  return new CaptureError(
    `"${name}" has the shape ${formatShape(shape)}, but should ${expectation}.`,
  );
}

export function someOf(names: string[]): string {
  const more = names.length - NAMES_LISTED;
  const quoted = names.slice(0, NAMES_LISTED).map((name) => JSON.stringify(name));
  return listed(more > 0 ? [...quoted, `${more} more`] : quoted) || 'nothing';
}
