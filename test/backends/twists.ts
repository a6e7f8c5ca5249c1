/** Changes that each bring a sound call near some rule. */
import { contiguous, expanded } from '../../extension/model/backends/edits';
import { INPUTS, scoreShape } from '../../extension/model/backends/subject';
import type { CallForm } from '../../extension/model/backends/types';
import { sizeOf } from '../../extension/model/heads';
import type { TensorLayout } from '../../extension/model/strides';

export type Pick = <Item>(...items: Item[]) => Item;
export type Twist = (call: CallForm, pick: Pick) => void;
export type Input = (typeof INPUTS)[number];

export const [BATCH, HEADS, LENGTH, DIM] = [-4, -3, -2, -1];
export const KV = ['k', 'v'] as const;

function reshape(call: CallForm, roles: readonly Input[], change: (shape: number[]) => number[]) {
  for (const role of roles) {
    const { dtype, shape } = call.tensors[role];
    call.tensors[role] = contiguous(dtype, change(shape));
  }
}

export function resize(call: CallForm, roles: readonly Input[], axis: number, size: number) {
  reshape(call, roles, (shape) => (shape.length >= -axis ? shape.with(axis, size) : shape));
}

/** As if stored with this axis and the next one the other way round. */
export function transposed({ dtype, shape }: TensorLayout, axis: number): TensorLayout {
  const swap = (values: number[]) =>
    values.length < -axis
      ? values
      : values.with(axis, values.at(axis + 1)!).with(axis + 1, values.at(axis)!);
  return { dtype, shape, strides: swap(contiguous(dtype, swap(shape)).strides), storageOffset: 0 };
}

export const SIZES: Twist[] = [
  (call, pick) => resize(call, INPUTS, DIM, pick(1, 4, 12, 20, 43, 128, 136, 264)),
  (call, pick) => resize(call, INPUTS, DIM, pick(136, 192, 200, 224, 232, 256)),
  (call, pick) => resize(call, ['v'], DIM, pick(4, 12, 32, 128, 256)),
  (call, pick) => {
    resize(call, ['q', 'k'], DIM, 192);
    resize(call, ['v'], DIM, pick(64, 128));
  },
  (call, pick) => resize(call, KV, LENGTH, pick(1, 8, 24, 43, 64, 192)),
  (call, pick) => resize(call, ['q'], LENGTH, pick(1, 1, 8, 43, 130)),
  (call, pick) => {
    resize(call, pick<readonly Input[]>(KV, KV, KV, KV, ['k'], ['q']), HEADS, pick(1, 1, 2, 2, 3));
    call.grouped = pick(true, true, false);
  },
];

export const MISTAKES: Twist[] = [
  (call) => resize(call, ['k'], DIM, 16),
  (call) => resize(call, ['v'], LENGTH, 1),

  (call, pick) => resize(call, pick<readonly Input[]>(KV, ['q']), BATCH, pick(1, 1, 5)),
  (call, pick) => (call.tensors[pick(...KV)].dtype = 'float64'),
  (call, pick) => {
    const change = pick<(shape: number[]) => number[]>(
      (shape) => shape.slice(1),
      (shape) => shape.slice(1),
      (shape) => shape.slice(2),
      (shape) => [2, ...shape],
    );
    reshape(call, pick<readonly Input[]>(INPUTS, INPUTS, INPUTS, KV), change);
  },
];

/** Too large to run on a CPU. */
export const GIANTS: Twist[] = [
  (call, pick) => resize(call, INPUTS, BATCH, pick(65_535, 65_536, 140_000)),
  (call, pick) => resize(call, INPUTS, HEADS, pick(65_535, 65_536)),
  (call, pick) => resize(call, INPUTS, LENGTH, pick(2 ** 15, 2 ** 17, 2 ** 25 - 8, 2 ** 25)),
];

/** Corners that chance alone would seldom reach. */
export const CORNERS: Twist[] = [
  (call, pick) => {
    reshape(
      call,
      INPUTS,
      pick<(shape: number[]) => number[]>(
        (shape) => shape.slice(1),
        (shape) => [2, ...shape],
      ),
    );
    addMask(call, pick);
  },
  (call, pick) => {
    resize(call, INPUTS, DIM, pick(200, 232, 256));
    call.dropout = pick(0, 0.25);
  },
  (call, pick) => {
    resize(call, ['q'], LENGTH, 1);
    call.dropout = pick(0, 0.25);
  },
  (call, pick) => {
    resize(call, INPUTS, LENGTH, 130);
    pick(...SIZES)(call, pick);
    makeRagged(call, pick);
  },
  (call, pick) => {
    resize(call, pick<readonly Input[]>(KV, ['q']), HEADS, pick(1, 1, 2));
    pick(makeRagged, addMask)(call, pick);
  },
  (call, pick) => {
    resize(call, KV, LENGTH, pick(8, 192));
    Object.assign(call, { causal: true, variant: { corner: 'bottom-right' } });
    pick(makeRagged, addMask, MISTAKES.at(-1)!)(call, pick);
  },
];

const relaid =
  (change: (tensor: TensorLayout, pick: Pick) => TensorLayout): Twist =>
  (call, pick) => {
    const role = pick(...INPUTS);
    call.tensors[role] = change(call.tensors[role], pick);
  };

export const LAYOUTS: Twist[] = [
  relaid((tensor) => transposed(tensor, LENGTH)),
  relaid(({ dtype, shape }, pick) => contiguous(dtype, shape, shape.at(DIM)! + pick(1, 4, 8))),
  relaid((tensor, pick) => ({ ...tensor, storageOffset: pick(1, 4, 8) })),
  relaid((tensor, pick) => {
    const axis = pick(...tensor.shape.slice(0, -1).keys());
    return { ...tensor, strides: tensor.strides.with(axis, pick(0, tensor.strides[axis] + 2)) };
  }),
];

export const OPTIONS: Twist[] = [
  (call, pick) => (call.dropout = pick(0.1, 0.25)),
  (call, pick) => (call.dropout = pick(0.1, 0.25)),
  (call) => (call.causal = true),
  (call) => Object.assign(call, { causal: true, variant: { corner: 'bottom-right' } }),
  (call) => (call.deterministic = true),
  (call, pick) =>
    (call.enabled = ['flash', 'efficient', 'cudnn', 'math'].filter(() => pick(true, false))),
];

export const addMask: Twist = (call, pick) => {
  const full = scoreShape(call.tensors);
  if (sizeOf(full) > 2 ** 38) return;
  const own = call.tensors.q.dtype;
  const dtype = pick(own, own, own, own, own, 'bool', 'bool', 'float32', 'float16');
  const smaller = pick(full.slice(-2), full.slice(-3), full.with(0, 1), full.with(-2, 1));
  const odd = pick(full.with(-1, 1), full.slice(-1), full.with(-1, 5));
  const shape = pick(full, full, full, full, smaller, smaller, odd);
  const plain = contiguous(dtype, shape);
  const padded = contiguous(dtype, shape, pick(4, 8));
  call.tensors.mask = pick(
    ...[plain, plain, padded, padded],
    expanded(contiguous(dtype, smaller), full),
    pick(
      transposed(plain, LENGTH),
      { ...padded, strides: padded.strides.map((stride) => 2 * stride) },
      { ...padded, storageOffset: pick(1, 4, 8) },
    ),
  );
  if (dtype !== 'bool' && call.learned.length > 0)
    call.learned = pick(call.learned, call.learned, [...call.learned, 'mask'], ['mask']);
};

export const makeRagged: Twist = (call, pick) => {
  const [q, k, v] = INPUTS.map((role) => call.tensors[role].shape);
  if ([q, k, v].some((shape) => shape.length !== 4 || shape[0] !== q[0])) return;
  if (q[0] < 2 || Math.min(q[2], k[2]) < 8 || v[2] !== k[2]) return;
  // A strided nested tensor is put together in real memory.
  const isSmall = Math.max(sizeOf(q), sizeOf(k), sizeOf(v)) < 2 ** 20;
  const layout = pick(isSmall ? 'strided' : 'jagged', 'jagged', 'cu_seqlens');
  const isContiguous = layout === 'cu_seqlens' || pick(true, true, false);
  const shortest = pick(3, 3, 3, 3, 3, 0);
  call.ragged = { layout, isContiguous, shortest: { query: shortest, key: shortest } };
  for (const role of INPUTS) {
    const plain = contiguous(call.tensors[role].dtype, call.tensors[role].shape);
    call.tensors[role] = isContiguous && layout === 'strided' ? plain : transposed(plain, HEADS);
  }
};

export const addVariant: Twist = (call, pick) => {
  const window = { before: 4, after: pick(0, 4) };
  const extra = pick<CallForm['variant']>(
    { window },
    { window },
    { window },
    { softCap: 30 },
    { alibiSlopes: [0.5] },
  );
  call.variant = { corner: pick('top-left', 'bottom-right'), ...call.variant, ...extra };
};
