/** What no library could be asked: versions, AMD's GPUs, flash-attn, and indexes inside kernels. */
import { expect, test } from 'vitest';
import { contiguous, edited } from '../../extension/model/backends/edits';
import { backendTable } from '../../extension/model/backends/table';
import type {
  CallForm,
  KernelId,
  PassVerdict,
  Versions,
} from '../../extension/model/backends/types';
import { findGpu } from '../../extension/model/gpus';
import { transposed } from '../backends/twists';

interface Sketch extends Partial<Omit<CallForm, 'tensors'>>, Partial<CallForm['tensors']> {
  shape?: number[];
  keys?: number;
  gpu?: string;
}

const half = (...shape: number[]) => contiguous('float16', shape);

function callOf({
  shape = [2, 4, 16, 64],
  keys = shape[2],
  mask,
  out,
  gradOut,
  ...rest
}: Sketch): CallForm {
  const [q, k] = [half(...shape), half(...shape.with(2, keys))];
  return {
    tensors: { q, k, v: k, mask, out, gradOut },
    causal: false,
    dropout: 0,
    learned: ['q'],
    ...rest,
  };
}

function rowOf(
  id: KernelId,
  version: string | undefined,
  sketch: Sketch = {},
  call = callOf(sketch),
) {
  const gpu = findGpu(sketch.gpu ?? (id === 'flash-attn-rocm' ? 'mi250x' : 'a100'))!;
  const versions: Versions = { torch: version, flashAttn: version, xformers: version };
  return backendTable(call, gpu, versions).rows.find((row) => row.id === id)!;
}

const summary = ({ state, breaches }: PassVerdict) =>
  [state, ...breaches.map(({ rule }) => rule)].join(' ');

test.each<[KernelId, string | undefined, string, RegExp?]>([
  ['flash', '2.10.0+cu128', 'installed'],
  ['flash', '2.5.1', 'installed'],
  ['flash', undefined, 'assumed'],
  ['flash', '2.4.1', 'unknown', /2\.4\.1 was not checked; 2\.5\.0 would take the call/],
  ['flash', '2.100.0', 'unknown', /newer than the rules; 2\.16\.0 would take/],
  ['flash', '2.6.0a0+git1eba9b3', 'unknown', /between releases; 2\.6\.0 would take/],
  ['flash', '2.9.0.dev20250801', 'unknown', /between releases/],
  ['flash', 'main', 'unknown', /"main" is not a version/],
  ['xformers-flash', '0.0.29.post3', 'installed'],
  ['xformers-flash', '0.0.9', 'unknown', /0\.0\.28 would take/],
  ['flash-attn', '2.8.3.post1', 'installed'],
  ['flash-attn-rocm', '2.0.4', 'installed'],
  ['flash-attn-rocm', '2.5.9.post1', 'unknown', /2\.6\.2 would take/],
])('%s at version %s is %s', (id, version, basis, why) => {
  const row = rowOf(id, version);
  expect([row.version.basis, row.isPicked, row.forward.state, row.forward.why]).toEqual(
    why ? [basis, false, 'unknown', expect.stringMatching(why)] : [basis, true, 'takes', undefined],
  );
});

test('an unknown release breaks no rule, and says what the nearest one would', () => {
  const { forward } = rowOf('flash', '3.0.0', { gpu: 't4' });
  expect([summary(forward), summary(forward.nearest!)]).toEqual(['unknown', 'refuses capability']);
  expect(forward.why).toContain('2.16.0 would refuse it: it needs sm_80 or newer, and T4 is sm_75');
});

test("on AMD's GPUs, PyTorch's pick is known only where math alone is on", () => {
  const picks = (enabled?: string[]) =>
    backendTable(callOf({ enabled }), findGpu('mi300x')!, {}).rows.flatMap(({ id, isPicked }) =>
      isPicked ? id : [],
    );
  expect([picks(), picks(['math'])]).toEqual([['flash-attn-rocm'], ['math', 'flash-attn-rocm']]);
  expect(rowOf('flash', undefined, { gpu: 'mi300x' }).forward.state).toBe('unknown');
});

const wide = (dim: number, dropout = 0): Sketch => ({
  gpu: 'rtx3090',
  shape: [2, 4, 16, dim],
  dropout,
});
const lowerRight: Sketch = { keys: 32, causal: true, variant: { corner: 'bottom-right' } };
const window = { before: 4, after: 0 };
const longBias = (length: number): Sketch => ({
  shape: [1, 1, length, 64],
  mask: half(length, length),
});
const dropping = (batch: number): Sketch => ({ shape: [batch, 16, 4096, 64], dropout: 0.1 });

test.each<[KernelId, string, Sketch, forward: string, backward?: string]>([
  ['flash-attn', '2.0.9', lowerRight, 'refuses causal-corner'],
  ['flash-attn', '2.1.0', lowerRight, 'takes'],
  ['flash-attn', '2.1.0', { keys: 32, causal: true }, 'refuses causal-corner'],
  ['flash-attn', '2.2.5', { variant: { window } }, 'refuses window'],
  ['flash-attn', '2.3.0', { variant: { window, alibiSlopes: [1] } }, 'refuses alibi'],
  ['flash-attn', '2.5.9', { variant: { softCap: 30, alibiSlopes: [1] } }, 'refuses soft-cap'],
  ['flash-attn', '2.6.0', { variant: { softCap: 30 }, dropout: 0.1 }, 'refuses soft-cap-dropout'],
  ['flash-attn', '2.5.4', wide(256), 'takes', 'refuses wide-head'],
  ['flash-attn', '2.5.5', wide(256), 'takes'],
  ['flash-attn', '2.6.1', wide(224), 'takes', 'refuses wide-head'],
  ['flash-attn', '2.6.2', wide(224), 'takes'],
  ['flash-attn', '2.7.2', wide(224, 0.1), 'takes', 'refuses wide-head'],
  ['flash-attn', '2.7.3', wide(224, 0.1), 'takes'],
  ['flash-attn', '2.7.2', { gpu: 'b200' }, 'refuses capability'],
  ['flash-attn', '2.8.3', wide(43), 'takes head-dim-multiple'],
  ['flash-attn', '2.8.3', { shape: [65_535, 4, 16, 64] }, 'takes'],
  ['flash-attn', '2.8.3', { shape: [65_536, 4, 16, 64] }, 'fails grid-batch'],
  ['flash-attn', '2.4.3', { shape: [64, 32, 16_384, 128] }, 'takes'],
  ['flash-attn', '2.4.3', { shape: [65, 32, 16_384, 128] }, 'fails element-index'],
  ['flash-attn', '2.5.0', { shape: [65, 32, 16_384, 128] }, 'takes'],
  ['flash-attn-rocm', '2.0.4', { shape: [2, 4, 16, 160] }, 'refuses head-dim'],
  ['flash-attn-rocm', '2.6.3', { shape: [2, 4, 16, 160] }, 'takes', 'refuses head-dim'],
  ['flash-attn-rocm', '2.7.0', { shape: [2, 4, 16, 160] }, 'takes'],
  ['flash-attn-rocm', '2.8.3', { variant: { softCap: 30 } }, 'fails soft-cap'],
  ['flash-attn-rocm', '2.8.3', { shape: [2, 32, 2 ** 19, 128] }, 'fails stride-index'],
  ['flash-attn-rocm', '2.8.3', { shape: [65_536, 4, 16, 64] }, 'unknown'],
  ['efficient', '2.12.1', longBias(65_536), 'takes'],
  ['efficient', '2.12.1', longBias(65_600), 'fails bias-index'],
  ['efficient', '2.13.0', longBias(65_600), 'takes'],
  ['efficient', '2.7.1', longBias(65_600), 'unknown'],
  ['efficient', '2.13.0', dropping(16), 'takes'],
  ['efficient', '2.13.0', dropping(17), 'takes', 'fails dropout-index'],
  ['efficient', '2.14.0', dropping(17), 'takes'],
  ['efficient', '2.15.0', { shape: [1, 64, 2 ** 19, 128] }, 'takes'],
  ['efficient', '2.15.0', { shape: [1, 65, 2 ** 19, 128] }, 'fails head-index'],
  ['efficient', '2.16.0', { shape: [1, 65, 2 ** 19, 128] }, 'takes'],
])('%s %s, given %j: %s', (id, version, sketch, forward, backward = forward) => {
  const row = rowOf(id, version, sketch);
  expect([summary(row.forward), summary(row.backward)]).toEqual([forward, backward]);
});

test('xformers #684: a bias 43 wide is refused there, copied by PyTorch, and cured by a slice', () => {
  const sketch = { shape: [1, 4, 43, 64], mask: half(1, 4, 43, 43) };
  const { breaches } = rowOf('xformers-cutlass', '0.0.34', sketch).forward;
  expect(breaches).toMatchObject([
    { rule: 'bias-alignment', effect: 'refuses', change: expect.stringContaining('48 wide') },
  ]);
  expect(rowOf('efficient', '2.14.1', sketch).forward.breaches).toMatchObject([
    { rule: 'bias-alignment', effect: 'copies' },
  ]);
  const cured = edited(callOf(sketch), breaches[0].edit!);
  expect(summary(rowOf('xformers-cutlass', '0.0.34', sketch, cured).backward)).toBe('takes');
});

test.each([
  ['2.0.4', [2, 48, 2048, 64], 'refuses grad-output-stride'],
  ['2.0.4', [1, 48, 2048, 64], 'takes'],
  ['2.0.4', [2, 48, 2048, 62], 'takes head-dim-multiple'],
  ['2.8.3', [2, 48, 2048, 64], 'takes'],
])(
  'ROCm/flash-attention #41: %s, with a time-major gradient of %j, %s',
  (version, shape, backward) => {
    const [batch, heads, , dim] = shape;
    const out = transposed(half(...shape), -3);
    const gradOut = { ...out, strides: [heads * dim, dim, batch * heads * dim, 1] };
    const row = rowOf('flash-attn-rocm', version, { shape, out, gradOut });
    expect([row.forward.state, summary(row.backward)]).toEqual(['takes', backward]);
  },
);

test('a limit comes with its figures, and a rule with its source and releases', () => {
  expect(
    rowOf('efficient', '2.6.0', { shape: [70_000, 4, 16, 64] }).forward.breaches,
  ).toMatchObject([
    {
      effect: 'fails',
      limit: { kind: 'grid', value: 70_000, most: 65_535 },
      source: expect.stringMatching(/attention\.cu \(PyTorch from 2\.5\.0, before 2\.8\)$/),
    },
  ]);
});
