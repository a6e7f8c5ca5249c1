/** What a compiler's error says about tiles. */
import { type Direction, DTYPES_IN_TORCH, type TileCall, USUAL_LENGTH } from '../model/tiles/types';

export interface Overflow {
  resource: 'shared memory' | 'tensor memory';
  required: number;
  limit: number;
}

/** Triton names the resource. PyTorch's own launcher names the kernel, and means shared memory. */
const OVERFLOW =
  /out of resource: ([^,]{0,300}?),? Required: (\d{1,12}),? Hardware limit: ?(\d{1,12})/;

/** A message that was wrapped, or indented inside another, says the same. */
const unwrapped = (text: string): string => text.replace(/\s+/g, ' ');

export function overflowIn(text: string): Overflow | undefined {
  const [, named, required, limit] = OVERFLOW.exec(unwrapped(text)) ?? [];
  if (!required || named === 'threads') return undefined;
  const resource = named === 'tensor memory' ? named : 'shared memory';
  return { resource, required: Number(required), limit: Number(limit) };
}

export interface FailedLowering {
  direction: Direction;
  /** From the layouts of q, k and v, which Inductor prints first. */
  sizes?: Pick<TileCall, 'dtype' | 'qkDim' | 'vDim' | 'queries' | 'keys'> | undefined;
}

const ARGUMENT = /args\[[012]\]:.{0,4000}?torch\.(\w+), size=\[[^,]+, [^,]+, ([^,]+), (\d+)\]/g;

export function failedLoweringIn(message: string): FailedLowering | undefined {
  const text = unwrapped(message);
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

export const NO_VALID_CHOICES = /NoValidChoicesError(?![(\w])(?:: No choices to select)?/;

/** Inductor's own checks raise while it lowers, and Triton's while it compiles. */
export const LOWERING_REFUSED =
  /LoweringException|CompilationError|CompileTimeAssertion|NYI|embedding dim/i;

/** The rules of flex_attention that Inductor names when a call breaks them. */
export const FLEX_RULES = {
  blockSize:
    /Q and KV block sizes? must be divisible by (?:the selected tile sizes|BLOCK_\w+ and BLOCK_\w+)/,
  smallHeadDim: /embedding dimension of the query, key, and value must be at least 16/,
  oddHeadDim: /NYI: Currently non power of 2 embedding dimension are not supported/,
};

/** Also matches a message that was cut off before its figures. */
export const OUT_OF_RESOURCE = new RegExp(`${OVERFLOW.source}|out of resource: shared memory`);

/** Captures the name of a kernel that Inductor did not generate. */
export const OWN_KERNEL_OVERFLOW = /out of resource: (?!triton_)(\w{1,300}) Required/;

/** Whether the autotuner had candidates that failed, as opposed to having none. */
export function triedChoices(message: string): boolean {
  return !message.includes('No choices to select') || message.includes('All choices');
}
