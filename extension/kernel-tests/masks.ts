/** The masks of a sweep. Each is a formula, so that it can be known here and built in Python. */
import { spanOf } from '../../kernels/masking';
import { type KernelInput, offsetsOf, rowsOf, swappedStrides } from '../model/kernel-input';
import { contiguousStrides } from '../model/strides';
import { formOf, type Kernel, type MaskForm } from './kernel';

type Cell = Record<'sample' | 'head' | 'query' | 'key', number>;

interface Pattern {
  shows: (cell: Cell, keys: number, rows: number) => boolean;
  source: (keys: number, rows: number) => string;
}

const PATTERNS: Record<KernelInput['mask'], Pattern> = {
  none: { shows: () => true, source: () => 'key >= 0' },
  // No tile's size is a multiple of 5, so a mask that is read from the wrong tile differs.
  scattered: {
    shows: ({ sample, head, query, key }) =>
      (key + (sample + 2 * head + 3 * query) * key) % 5 !== 1,
    source: () => '(key + (sample + 2 * head + 3 * query) * key) % 5 != 1',
  },
  padding: {
    shows: ({ sample, key }, keys) => key * (sample + 2) < keys * (sample + 1),
    source: (keys) => `key * (sample + 2) < ${keys} * (sample + 1)`,
  },
  'empty row': {
    shows: ({ query }, _, rows) => query !== rows - 1,
    source: (_, rows) => `query != ${rows - 1}`,
  },
};

export function isByKey({ axes }: MaskForm, input: KernelInput): boolean {
  return !axes.includes('q') || (axes === 'bhqk' && input.maskLayout === 'by key');
}

/** As (batch, head, query, key), with 1 along an axis that its values do not vary on. */
export function distinctShape(form: MaskForm, input: KernelInput): number[] {
  const layout = form.axes === 'bhqk' ? input.maskLayout : 'one head';
  const hasSamples = form.axes.includes('b') && layout !== 'expanded';
  return [
    hasSamples ? input.batch : 1,
    layout === 'full' || layout === 'column-major' ? input.keyHeads * input.group : 1,
    isByKey(form, input) ? 1 : rowsOf(input, 'queries'),
    rowsOf(input, 'keys'),
  ];
}

/** The shape and strides that the kernel is given. */
export function maskPlacement(
  form: MaskForm,
  input: KernelInput,
): { shape: number[]; strides: number[] } {
  const distinct = distinctShape(form, input);
  if (form.axes === 'bhqk' && input.maskLayout === 'expanded') {
    const shape = [input.batch, input.keyHeads * input.group, ...distinct.slice(2)];
    return { shape, strides: [0, 0, distinct[3], 1] };
  }
  const shape = form.axes.split('').map((letter) => distinct['bhqk'.indexOf(letter)]);
  const isSwapped = input.maskLayout === 'column-major' && form.axes.includes('q');
  const strides = isSwapped
    ? swappedStrides(shape, shape.length - 2, shape.length - 1)
    : contiguousStrides(shape);
  return { shape, strides };
}

export function patternSource(form: MaskForm, input: KernelInput): string {
  const [, , rows, keys] = distinctShape(form, input);
  return PATTERNS[input.mask].source(keys, rows);
}

/** Whether a query of some sequence is left with no key. */
export function hasEmptyRow(kernel: Kernel, input: KernelInput): boolean {
  const [queries, keys] = [rowsOf(input, 'queries'), rowsOf(input, 'keys')];
  const [samples, heads, rows] = kernel.mask ? distinctShape(kernel.mask, input) : [1, 1, queries];
  const form = { ...formOf(kernel, input), queries, keys };
  const { shows } = PATTERNS[input.mask];
  const used = offsetsOf(input, 'queries').at(-1) ?? 0;
  for (let query = 0; query < used; query++) {
    const { start, end } = spanOf(form as Parameters<typeof spanOf>[0], query);
    for (let flat = 0; flat < samples * heads; flat++) {
      const at = { sample: Math.floor(flat / heads), head: flat % heads, query: query % rows };
      let key = start;
      while (key < end && !shows({ ...at, key }, keys, rows)) key++;
      if (key >= end) return true;
    }
  }
  return false;
}

/** Whether some query would see more keys without the window. */
export function windowHidesKey(kernel: Kernel, input: KernelInput): boolean {
  const [queries, keys] = [rowsOf(input, 'queries'), rowsOf(input, 'keys')];
  const form = { ...formOf(kernel, input), queries, keys } as Parameters<typeof spanOf>[0];
  const [narrow, wide] = [form, { ...form, window: undefined }].map((each) =>
    Array.from({ length: queries }, (_, query) => spanOf(each, query)).reduce(
      (sum, { start, end }) => sum + end - start,
      0,
    ),
  );
  return narrow < wide;
}
