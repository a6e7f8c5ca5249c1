/** What a compiler's error says about tiles. */
import { type Direction, type TileCall, type TileDtype, USUAL_LENGTH } from './types';

export interface Overflow {
  resource: 'shared memory' | 'tensor memory';
  required: number;
  limit: number;
}

/** Triton names the resource. PyTorch's own launcher names the kernel, and means shared memory. */
const OVERFLOW = /out of resource: ([^,]*?),? Required: (\d+),? Hardware limit: ?(\d+)/;

export function overflowIn(text: string): Overflow | undefined {
  const [, named, required, limit] = OVERFLOW.exec(text) ?? [];
  if (!required || named === 'threads') return undefined;
  const resource = named === 'tensor memory' ? named : 'shared memory';
  return { resource, required: Number(required), limit: Number(limit) };
}

export const DTYPES_IN_TORCH: Partial<Record<string, TileDtype>> = {
  bfloat16: 'bf16',
  float16: 'f16',
  float32: 'f32',
};

export interface FailedLowering {
  direction: Direction;
  /** From the layouts of q, k and v, which Inductor prints first. */
  sizes?: Pick<TileCall, 'dtype' | 'qkDim' | 'vDim' | 'queries' | 'keys'> | undefined;
}

const ARGUMENT = /args\[[012]\]:[^]*?torch\.(\w+), size=\[[^,]+, [^,]+, ([^,]+), (\d+)\]/g;

export function failedLoweringIn(text: string): FailedLowering | undefined {
  const target = /target: flex_attention(_backward)?\b/.exec(text);
  if (!target) return undefined;
  const printed = [...text.matchAll(ARGUMENT)];
  const [q, k = q, v = q] = printed;
  const dtype = printed.length > 0 && DTYPES_IN_TORCH[q[1]];
  const lengthOf = (match: RegExpMatchArray): number => Number(match[2]) || USUAL_LENGTH;
  return {
    direction: target[1] ? 'backward' : 'forward',
    sizes: dtype
      ? { dtype, qkDim: Number(q[3]), vDim: Number(v[3]), queries: lengthOf(q), keys: lengthOf(k) }
      : undefined,
  };
}
