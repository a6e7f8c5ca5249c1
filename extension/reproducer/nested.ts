/** Makes a call's nested tensors again, from their items end to end and their real offsets. */
import { tensorIn } from '../analysis/read/layouts';
import type { Call } from '../capture/capture';
import { lastOf } from '../common/layouts';
import { extentOf } from '../model/heads';
import { lengthsOf, type Packing } from '../model/packing';
import { contiguousStrides } from '../model/strides';
import type { LayoutStep } from '../protocol/layouts';
import { lines, numbers } from './python';
import { cannotReproduce, type Subject } from './subject';

const FROM_BUFFER = `def nest(packed, lengths, starts, strides, buffer_size):
    """Lays the items out in a buffer, with the run's offsets."""
    items, buffer = packed[0].split(lengths, -2), packed.new_zeros(buffer_size)
    for item, start, item_strides in zip(items, starts, strides):
        buffer.as_strided(item.shape, item_strides, start).copy_(item)
    tables = [item.shape for item in items], strides, starts
    return torch._nested_view_from_buffer(buffer, *map(torch.tensor, tables))`;

export interface Nesting {
  helpers: string[];
  /** They replace q, k and v. */
  code: string[];
}

export function nestingOf({ call, symptom }: Subject): Nesting {
  const offsets = new Map<string, string>();
  const helpers = new Set<string>();
  const code = (['q', 'k', 'v'] as const).flatMap((name) => {
    const traced = call.layout && tensorIn(call.layout, name);
    const step = traced && lastOf(traced);
    if (!step?.packing) throw refusal(call, "its items' offsets were not recorded");
    if (step.packing.kind !== 'strided') return jagged(name, step, step.packing, offsets);
    const { starts, bufferSize } = step.packing;
    const lengths = numbers(lengthsOf(step.packing));
    if (isAsFromList(step.packing))
      return `${name} = torch.nested.as_nested_tensor(list(${name}[0].split(${lengths}, -2)))`;
    const strides = stridesOf(step, step.packing);
    if (!strides) throw refusal(call, "its items' strides were not all recorded");
    // PyTorch reads the gradient of such a view as if it were contiguous.
    if (symptom.kind !== 'raises')
      throw refusal(call, 'its gradient would need the views that made its nested tensors');
    helpers.add(FROM_BUFFER);
    const table = `[${strides.map(numbers).join(', ')}]`;
    return `${name} = nest(${name}, ${lengths}, ${numbers(starts)}, ${table}, ${bufferSize})`;
  });
  return { helpers: [...helpers], code };
}

function refusal({ id }: Call, reason: string): Error {
  return cannotReproduce(`Call ${id}`, reason);
}

/** PyTorch takes two jagged tensors for the same shape only if they share one tensor of offsets. */
function jagged(
  name: string,
  { shape }: LayoutStep,
  { starts, sizes, maxSeqlen }: Packing,
  known: Map<string, string>,
): string[] {
  const code: string[] = [];
  const shared = (what: string, values: number[]): string => {
    const key = what + values.join();
    if (!known.has(key)) {
      known.set(key, `${name}_${what}`);
      code.push(`${name}_${what} = torch.tensor(${numbers(values)}, device=DEVICE)`);
    }
    return known.get(key) ?? '';
  };
  const ends = starts.map((start, item) => start + sizes[item]);
  const hasLengths = ends.slice(0, -1).some((end, item) => end !== starts[item + 1]);
  const hasHeads = shape.length > 2;
  const given = lines(
    `${name}[0]${hasHeads ? '.transpose(0, -2)' : ''}`,
    shared('offsets', [...starts, ...ends.slice(-1)]),
    hasLengths && shared('lengths', sizes),
    maxSeqlen !== undefined && `max_seqlen=${maxSeqlen}`,
  );
  const nested = `torch.nested.nested_tensor_from_jagged(${given.join(', ')})`;
  return [...code, `${name} = ${nested}${hasHeads ? '.transpose(1, -2)' : ''}`];
}

function isAsFromList({ starts, sizes, bufferSize, isContiguous }: Packing): boolean {
  const ends = starts.map((start, item) => start + sizes[item]);
  return Boolean(isContiguous) && [0, ...ends].join() === [...starts, bufferSize].join();
}

/** Only the first item's were recorded. A guess at another's must reach as far as that item did. */
function stridesOf({ shape, strides }: LayoutStep, packing: Packing): number[][] | undefined {
  const rows = shape.length - 2;
  const guesses = lengthsOf(packing).map((length, item) => {
    const own = shape.with(rows, length);
    const grown = strides.map((stride) =>
      stride > strides[rows] ? (stride * length) / shape[rows] : stride,
    );
    return [strides, grown, contiguousStrides(own)].find(
      (guess) =>
        guess.every(Number.isInteger) &&
        extentOf({ shape: own, strides: guess }) === packing.sizes[item],
    );
  });
  return guesses.every((guess) => guess !== undefined) ? guesses : undefined;
}
